// 3x3 and 5x5 convolutions of stride 1 with fewer multiplications. Patches of the input and the weights are
// evaluated at a few points, multiplied there, and interpolated back. All tensors may be pitched.
#pragma once

#include "product.h"
#include "window.h"

namespace NN2CODE_NAMESPACE {

// Patches are `side` pixels wide: 6, or for a 3x3 window 4. Weights are transformed at conversion: one packed
// matrix for each of the side * side points. Up to `block` patches go through the weights together.
void winograd(Context& cx, const Tensor& x, const float* weights, const Window& window, int side, int64_t block,
              const Epilogue& epilogue, const Tensor& y);

#ifndef NN2CODE_WITHOUT_WINOGRAD_WEIGHTS
// Those matrices, made in `slot` on the first call, where the weights file is to stay small. `filter` is packed as for
// `conv`, and each row of `evaluation` gives one point from a line of taps.
const float* winograd_weights(Context& cx, const float* filter, int64_t columns, int64_t channels,
                              const float* evaluation, int side, int width, int slot);
#endif

}  // namespace NN2CODE_NAMESPACE
