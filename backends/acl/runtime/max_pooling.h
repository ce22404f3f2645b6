// A max pooling on NEON that gives the frameworks' results for NaN and minus infinity.
#pragma once

#include <arm_compute/core/ITensor.h>
#include <arm_compute/core/Types.h>

#include "../runtime/config.h"

namespace NN2CODE_NAMESPACE::acl {

// Takes each maximum in `output` that is not finite again, skipping NaN, from the lowest finite value up.
void mend_maxima(const arm_compute::ITensor& input, arm_compute::ITensor& output,
                 const arm_compute::PoolingLayerInfo& info);

// ACL's maximum passes NaN on. Checking its result costs less than cleaning its larger input.
template <class Pooling>
class SkippingNan : public Pooling {
 public:
  void configure(arm_compute::ITensor* input, arm_compute::ITensor* output, const arm_compute::PoolingLayerInfo& info) {
    Pooling::configure(input_ = input, output_ = output, info_ = info);
  }

  void run() override {
    Pooling::run();
    mend_maxima(*input_, *output_, info_);
  }

 private:
  arm_compute::ITensor *input_ = nullptr, *output_ = nullptr;
  arm_compute::PoolingLayerInfo info_;
};

}  // namespace NN2CODE_NAMESPACE::acl
