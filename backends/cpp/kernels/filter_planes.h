// Convolution of float32 images of one channel with one filter, along their lines. It takes no padding, and no stride
// across.
#pragma once

#include "../runtime/context.h"
#include "window.h"

namespace NN2CODE_NAMESPACE {

void filter_planes(Context& cx, const Tensor& x, const Tensor& weights, const Window& window, const Tensor& y);

}  // namespace NN2CODE_NAMESPACE
