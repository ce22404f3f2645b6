// Quantised tensors of bytes, element by element. `y` may be an operand of its own size and type.
#pragma once

#include "../runtime/context.h"
#include "fixed_point.h"

namespace NN2CODE_NAMESPACE {

// Scale and zero point hold one value, or one for each row.
void quantize(Context& cx, const Tensor& x, const Tensor& scale, const Tensor& zero, bool ties_to_even, int32_t low,
              int32_t high, const Tensor& y);
void dequantize(Context& cx, const Tensor& x, const Tensor& scale, const Tensor& zero, const Tensor& y);
// From (batch, 3, ...) to (batch, ..., 3).
void interleave_colours(Context& cx, const Tensor& x, const Tensor& y);
// The table is indexed by the bits of a byte. Both tensors may be pitched.
void look_up_bytes(Context& cx, const Tensor& x, const uint8_t* table, const Tensor& y);

// A function of two tensors. Their values count from `zeros`.
struct Arithmetic {
  enum Kind {
    linear,          // `(x * a + y * b + c) >> shift` on the stored values, with each number in two words, high and low
    add_twice,       // words: the three multipliers, and the sign of the second operand
    multiply_twice,  // words: the multiplier
    add_even,        // scales: those of the operands and of the result; the second is negative to subtract
    multiply_even,
  } kind;
  int32_t zeros[2];
  Bounds bounds;
  int32_t words[7];
  float scales[3] = {0, 0, 0};
};
constexpr int kLowWordBits = 14;

// The operands broadcast.
void quantised_binary(Context& cx, const Tensor& a, const Tensor& b, const Arithmetic& arithmetic, const Tensor& y);
// The first of the largest values of each row.
void arg_max_bytes(Context& cx, const Tensor& x, const Tensor& y);

}  // namespace NN2CODE_NAMESPACE
