// Depthwise transposed convolution. It takes pitched tensors.
#pragma once

#include "epilogue.h"
#include "window.h"

namespace NN2CODE_NAMESPACE {

// The weights are [taps][channels], and may be read 16 values beyond the last.
void depthwise_transpose(Context& cx, const Tensor& x, const float* weights, const Window& window,
                         const Epilogue& epilogue, const Tensor& y);

}  // namespace NN2CODE_NAMESPACE
