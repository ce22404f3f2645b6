// Winograd's method along one axis, for the windows that winograd.h does not take: oblong, long, dilated, or of one or
// three dimensions. Patches of 8 pixels are evaluated at 8 points. At each point, what is left of the window is a plain
// convolution. All tensors may be pitched.
#pragma once

#include "conv.h"

namespace NN2CODE_NAMESPACE {

// Weights are those of `conv`, which this calls if there are too few patches. On the window's `axis`, the stride is 1
// and there are at least three taps.
void winograd_line(Context& cx, const Tensor& x, const Packed& weights, const Window& window, int axis,
                   const Epilogue& epilogue, const Tensor& y);

}  // namespace NN2CODE_NAMESPACE
