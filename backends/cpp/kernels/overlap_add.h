// Adds overlapping blocks of float32 into planes of up to three axes.
#pragma once

#include "../runtime/context.h"
#include "window.h"

namespace NN2CODE_NAMESPACE {

// `x` is (planes, taps, blocks), with `counts` blocks on each axis.
void overlap_add(Context& cx, const Tensor& x, const Window& window, Sizes counts, const Tensor& y);

}  // namespace NN2CODE_NAMESPACE
