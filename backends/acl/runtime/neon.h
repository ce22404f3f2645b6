// ACL on the processor.
#pragma once

#include <arm_compute/runtime/Allocator.h>
#include <arm_compute/runtime/Tensor.h>

#include "layers.h"
#include "max_pooling.h"

namespace NN2CODE_NAMESPACE::acl {

using Inputs = std::vector<const arm_compute::ITensor*>;
constexpr arm_compute::Tensor* kNoBias = nullptr;

struct Backend {
  // ACL has one set of threads for the whole process. 0 leaves their number as it is.
  Backend(int threads, bool needs_float16);

  arm_compute::Allocator allocator;
};

inline void write(arm_compute::Tensor& to, const Tensor& from) { copy_in(from, to); }
inline void read(arm_compute::Tensor& from, const Tensor& to) { copy_out(from, to); }

inline void load(arm_compute::Tensor& to, const Tensor& constant) {
  to.allocator()->allocate();
  write(to, constant);
}

}  // namespace NN2CODE_NAMESPACE::acl
