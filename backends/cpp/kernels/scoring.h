// The settings of an attention, which the GPU's kernels take too.
#pragma once

#include "../runtime/tensor.h"

namespace NN2CODE_NAMESPACE {

// How the scores are made. Its tensors broadcast to them, and one without data is absent.
struct Scoring {
  float factor = 1, cap = 0;
  int64_t sharing_heads = 1;
  Tensor firsts, ends, masks, outsides, sinks;
  bool is_replacing = false, is_zeroing = false;

  Scoring& scale(float by) { return factor = by, *this; }
  Scoring& softcap(float at) { return cap = at, *this; }
  Scoring& group(int64_t heads) { return sharing_heads = heads, *this; }
  // Each query's range of keys, as int64.
  Scoring& first(const Tensor& x) { return firsts = x, *this; }
  Scoring& end(const Tensor& x) { return ends = x, *this; }
  // What is added within that range, and beyond it. They default to 0 and minus infinity.
  Scoring& mask(const Tensor& x) { return masks = x, *this; }
  Scoring& outside(const Tensor& x) { return outsides = x, *this; }
  // One more score, which has no value.
  Scoring& sink(const Tensor& x) { return sinks = x, *this; }
  // A mask that is not 0 takes the score's place.
  Scoring& mask_replaces() { return is_replacing = true, *this; }
  // A query whose softmax is NaN gives zeros.
  Scoring& zeroes_nan() { return is_zeroing = true, *this; }
};

}  // namespace NN2CODE_NAMESPACE
