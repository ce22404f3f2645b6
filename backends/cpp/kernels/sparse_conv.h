// Convolutions of an input that came through a ReLU. Where a sample shows enough zeros, they are
// skipped. The other terms are added in the dense kernel's order, so the choice changes no result. Weights must be
// finite. All tensors may be pitched.
#pragma once

#include "conv.h"

namespace NN2CODE_NAMESPACE {

void sparse_conv(Context& cx, const Tensor& x, const Packed& weights, const Window& window, const Epilogue& epilogue,
                 const Tensor& y);

}  // namespace NN2CODE_NAMESPACE
