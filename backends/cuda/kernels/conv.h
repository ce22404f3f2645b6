// Convolution on the GPU. An input is first narrowed to its weights' type if it is wider.
#pragma once

#include "windows.h"

namespace NN2CODE_NAMESPACE {
namespace gpu {

// Weights are (outputs, *window, channels / groups).
void conv(Context& cx, const Tensor& x, const Tensor& weights, const Window& window, int64_t groups,
          const Epilogue& epilogue, const Tensor& y);
// A layer of few input channels and a stride of 1 or 2, which tensor cores cannot take as it is. The image is padded,
// and each `side` x `side` square of its pixels becomes one. The weights are for a convolution of stride 1 over that.
void first_conv(Context& cx, const Operand& x, const Tensor& weights, int side, Sizes before, const Epilogue& epilogue,
                const Tensor& y);

}  // namespace gpu
}  // namespace NN2CODE_NAMESPACE
