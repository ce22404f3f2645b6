// Pooling on the GPU, for any float type.
#pragma once

#include "../kernels/pool.h"
#include "windows.h"

namespace NN2CODE_NAMESPACE {
namespace gpu {

void pool(Context& cx, const Tensor& x, const Pooling& pooling, const Tensor& y);

}  // namespace gpu
}  // namespace NN2CODE_NAMESPACE
