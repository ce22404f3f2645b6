// Turns a failure of CUDA into a failure of the call.
#pragma once

#include "../runtime/failure.h"

#include <cuda_runtime.h>

namespace NN2CODE_NAMESPACE {
namespace gpu {

inline void check(cudaError_t status, const char* doing) {
  if (status == cudaSuccess) return;
  static_cast<void>(cudaGetLastError());  // or the next launch would report it again
  fail("CUDA failed while %s: %s", doing, cudaGetErrorString(status));
}

}  // namespace gpu
}  // namespace NN2CODE_NAMESPACE
