// Copies to, from and within the GPU, and the checks that report from there.
#pragma once

#include "launch.h"

namespace NN2CODE_NAMESPACE {
namespace gpu {

// `from` may change once this returns. A few bytes travel as a kernel's argument, and so do not cut the tape.
void upload_bytes(void* to, const void* from, int64_t bytes);
// Waits for all that came before.
void download_bytes(void* to, const void* from, int64_t bytes);
void copy_bytes(void* to, const void* from, int64_t bytes);
// For strides that only the run knows. The sizes are those of `to`. Floats may change their width.
void copy(const Operand& from, const Operand& to);

inline void upload(Context&, const Tensor& x, const Tensor& y) { upload_bytes(y.data, x.data, y.bytes()); }
inline void download(Context&, const Tensor& x, const Tensor& y) { download_bytes(y.data, x.data, y.bytes()); }

template <class T>
void store_sizes(Context&, Sizes values, const Tensor& y) {
  std::vector<T> typed;
  for (const int64_t value : values) typed.push_back(static_cast<T>(value));
  upload_bytes(y.data, typed.data(), y.bytes());
}

// As the host's. The run fails later, but before it gives a result or changes a state.
void require_indices(Context& cx, const char* layer, const Tensor& indices, int64_t size, int64_t first = 0,
                     int64_t step = 1);
void require_all(Context& cx, const char* layer, const Tensor& holds, const char* message);

int compiled_architecture();

}  // namespace gpu
}  // namespace NN2CODE_NAMESPACE
