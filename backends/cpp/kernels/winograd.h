// 3x3 and 5x5 convolutions of stride 1 with fewer multiplications. Patches of the input and the weights are
// evaluated at a few points, multiplied there, and interpolated back. All tensors may be pitched.
#pragma once

#include "product.h"
#include "window.h"

namespace NN2CODE_NAMESPACE {

// Patches are `side` pixels wide: 6, or for a 3x3 window 4. Up to `block` of them go through the weights together.
// Weights are one matrix with a row for each input channel and tap, in that order. They are transformed as they are
// used, so that only a quarter as much comes from memory. With `shares_weights`, where many blocks repay it, they are
// all transformed first.
void winograd(Context& cx, const Tensor& x, const Packed& weights, const Window& window, int side, int64_t block,
              bool shares_weights, const Epilogue& epilogue, const Tensor& y);

}  // namespace NN2CODE_NAMESPACE
