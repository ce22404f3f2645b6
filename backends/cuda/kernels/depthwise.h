// Depthwise convolution on the GPU, for any float type.
#pragma once

#include "choice.h"
#include "windows.h"

namespace NN2CODE_NAMESPACE {
namespace gpu {

// Weights are [taps][channels].
void depthwise(Context& cx, const Tensor& x, const Tensor& weights, const Window& window, const Epilogue& epilogue,
               const Tensor& y);

}  // namespace gpu
}  // namespace NN2CODE_NAMESPACE
