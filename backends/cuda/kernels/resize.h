// Resizing of one axis on the GPU, for any float type.
#pragma once

#include "../kernels/resize.h"
#include "transfers.h"

namespace NN2CODE_NAMESPACE {
namespace gpu {

void resize(Context& cx, const Tensor& x, int axis, float scale, const Resampling& how, const Tensor& y);

}  // namespace gpu
}  // namespace NN2CODE_NAMESPACE
