// softmax(queries * keys^T * scale + mask) * values on the GPU, a block of keys at a time, so that no score is stored.
// Keys and values are read once for all the heads that share them, and not at all where no query of a tile sees them.
#pragma once

#include "launch.h"

namespace NN2CODE_NAMESPACE {
namespace gpu {

// As the host's `Scoring`, but a mask is float32.
struct Scoring {
  float factor = 1, cap = 0;
  int64_t sharing_heads = 1;
  Tensor firsts, ends, masks, outsides, sinks;
  bool is_replacing = false, is_zeroing = false;

  Scoring& scale(float by) { return factor = by, *this; }
  Scoring& softcap(float at) { return cap = at, *this; }
  Scoring& group(int64_t heads) { return sharing_heads = heads, *this; }
  Scoring& first(const Tensor& x) { return firsts = x, *this; }
  Scoring& end(const Tensor& x) { return ends = x, *this; }
  Scoring& mask(const Tensor& x) { return masks = x, *this; }
  Scoring& outside(const Tensor& x) { return outsides = x, *this; }
  Scoring& sink(const Tensor& x) { return sinks = x, *this; }
  Scoring& mask_replaces() { return is_replacing = true, *this; }
  Scoring& zeroes_nan() { return is_zeroing = true, *this; }
};

// All are (..., heads, tokens, depth), of six axes and a depth of 256 at most. The result's last axis is contiguous.
// Tensor cores take operands of one 16-bit type whose rows are aligned; all others are computed in float32.
void attention(Context& cx, const Operand& queries, const Operand& keys, const Operand& values, const Scoring& scoring,
               const Operand& y);

}  // namespace gpu
}  // namespace NN2CODE_NAMESPACE
