// Products with weights of 4 or 8 bits, which stay at that size on the GPU.
#pragma once

#include "matmul.h"

namespace NN2CODE_NAMESPACE {
namespace gpu {

// As MIR has them: `codes` is (columns, blocks, bytes), with the low bits of a byte first, and `scales` is (columns,
// blocks). So is `zeros`, of uint8 or float32, unless it is a scalar. A weight is (code - zero) * scale.
struct Blocks {
  int bits;
  Tensor codes, scales, zeros;
};

// Many rows share weights that are first widened, to the type of `x`, in memory that all layers share.
void block_matmul(Context& cx, const Tensor& x, const Blocks& weights, const Epilogue& epilogue, const Tensor& y);

}  // namespace gpu
}  // namespace NN2CODE_NAMESPACE
