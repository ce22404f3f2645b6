// softmax(queries * keys^T * scale + mask) * values on the GPU, a block of keys at a time, so that no score is stored.
// Keys and values are read once for all the heads that share them, and not at all where no query of a tile sees them.
#pragma once

#include "../kernels/scoring.h"
#include "launch.h"

namespace NN2CODE_NAMESPACE {
namespace gpu {

using NN2CODE_NAMESPACE::Scoring;  // with masks in float32

// All are (..., heads, tokens, depth), of six axes and a depth of 256 at most. The result's last axis is contiguous.
// Tensor cores take operands of one 16-bit type whose rows are aligned; all others are computed in float32.
void attention(Context& cx, const Operand& queries, const Operand& keys, const Operand& values, const Scoring& scoring,
               const Operand& y);

}  // namespace gpu
}  // namespace NN2CODE_NAMESPACE
