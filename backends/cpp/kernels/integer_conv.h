// Convolutions and matrix products of bytes, with exact int32 sums. Images and results may be pitched.
#pragma once

#include "../runtime/context.h"
#include "rescale.h"
#include "window.h"

// A folder lacks the parts that its model does not use, and so has a name of its own for what is left.
namespace NN2CODE_NAMESPACE {
inline namespace NN2CODE_VARIANT {

// How a processor without a dot product of bytes multiplies. All are exact.
enum class IntegerMethod {
  words,          // both sides are widened to 16 bits
  bytes,          // x86's saturating product, with extra steps where two neighbouring weights add up to more than 128
  winograd,       // for one group of plain 3x3 filters
  wide_winograd,  // the same on larger tiles, which also beats VNNI; no sum may reach 2^25
};

// Signed weights; unsigned ones and their zero points are stored 128 lower. Columns are padded to a multiple of 16
// and the depth to one of 4, with the zero point. For each group come the weights as [columns / 16][depth / 4][16][4],
// then each column's int32 sum of weights less the zero point, then each column's zero point.
struct PackedBytes {
  const int8_t* data;
  bool has_zero_points;
  IntegerMethod method;
};

void integer_conv(Context& cx, const Tensor& x, int32_t zero, PackedBytes weights, const Window& window, int64_t groups,
                  const Rescale& rescale, const Tensor& y);
void integer_matmul(Context& cx, const Tensor& a, int32_t zero, PackedBytes weights, const Rescale& rescale,
                    const Tensor& y);

// With weights that are only known at run time: (outputs, *window, channels / groups), or (..., depth, columns)
// whose batches broadcast. `zeros` has one zero point, or one for each output.
void integer_conv(Context& cx, const Tensor& x, int32_t zero, const Tensor& weights, const Tensor& zeros,
                  const Window& window, int64_t groups, const Rescale& rescale, const Tensor& y);
void integer_matmul(Context& cx, const Tensor& a, int32_t zero, const Strided& b, const Tensor& zeros,
                    const Rescale& rescale, const Tensor& y);

// One filter for each channel of 2-D images. The weights are [tap][channels padded to 16], signed as above, and then
// a row of zero points.
void integer_depthwise(Context& cx, const Tensor& x, int32_t zero, const int8_t* weights, const Window& window,
                       const Rescale& rescale, const Tensor& y);

}  // namespace NN2CODE_VARIANT
}  // namespace NN2CODE_NAMESPACE
