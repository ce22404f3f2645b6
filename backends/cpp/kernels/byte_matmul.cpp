#include "byte_matmul.h"

#include <cstring>

namespace NN2CODE_NAMESPACE {
namespace {

// 16 or 32 inputs as bytes.
struct BytePiece {
  int8_t steps[32];
  float scale;
  float minus_sum;     // of the inputs, for weights with zero points of their own
  int32_t offsets[2];  // what a shared zero point adds to the sums of each plane

  void describe(float step, float sum_of_steps, const Blocks& w) {
    scale = step, minus_sum = -step * sum_of_steps;
    const int32_t sum = static_cast<int32_t>(sum_of_steps), high = w.planes > 1 ? w.zero / 16 : 0;
    offsets[0] = -(w.zero - 16 * high) * sum, offsets[1] = -high * sum;
  }
};
static_assert(sizeof(BytePiece) == kBytePieceBytes);

struct ByteProduct {
  const BytePiece* pieces;
  int64_t row_pieces;
  const Blocks& weights;
  const Epilogue& epilogue;
  const Tensor& y;
  bool is_paired;  // for i8mm
};

}  // namespace
}  // namespace NN2CODE_NAMESPACE

#define NN2CODE_KERNELS "../kernels/byte_matmul.inl"
#include "../simd/each_integer_isa.h"

namespace NN2CODE_NAMESPACE {
namespace {

void copy_row(const int8_t* row, const Blocks& w, BytePiece* piece) {
  for (int64_t first = 0; first < w.pieces() * w.piece; first += w.piece, ++piece) {
    int sum = 0;
    for (int64_t k = 0; k < w.piece; ++k) sum += piece->steps[k] = first + k < w.depth ? row[first + k] : int8_t{0};
    piece->describe(1, static_cast<float>(sum), w);
  }
}

}  // namespace

void byte_matmul(Context& cx, const Tensor& x, const Blocks& w, const Epilogue& epilogue, const Tensor& y) {
  const int64_t rows = x.rows(), row_pieces = w.pieces(), row_bytes = row_pieces * kBytePieceBytes;
  const int64_t spare_rows = rows > 1 ? kMaxTileRows - 1 : 0;
  BytePiece* pieces = reinterpret_cast<BytePiece*>(cx.workspace((rows + spare_rows) * row_bytes, 0).shared);
  std::memset(pieces + rows * row_pieces, 0, static_cast<size_t>(spare_rows * row_bytes));
  const auto round_row = NN2CODE_PICK_INTEGERS(cx.cpu, round_row);
  cx.parallel_ranges(rows, 30 * row_pieces, [&](int64_t row, int64_t end, int) {
    for (; row < end; ++row) {
      x.dtype == float32 ? round_row(x.as<float>() + row * x.pitch, w, pieces + row * row_pieces)
                         : copy_row(x.as<int8_t>() + row * x.pitch, w, pieces + row * row_pieces);
    }
  });
#if defined(NN2CODE_ARM_TILES) && defined(NN2CODE_HAS_DOT_PRODUCT)
  cx.parallel_ranges(cx.cpu.has_i8mm ? rows / 2 : 0, 20 * row_pieces, [&](int64_t pair, int64_t end, int) {
    for (BytePiece* first = pieces + 2 * pair * row_pieces; pair < end; ++pair, first += 2 * row_pieces)
      dot_product::neon::pair_pieces(first, first + row_pieces, row_pieces);
  });
#endif

  // A band of rows stays in the L2 cache while the strips pass. Bands are whole tiles on every instruction set.
  const int64_t band = round_up(most(kLargestBlockBytes / row_bytes, 1), 12), strips = w.strips();
  const ByteProduct p = {pieces, row_pieces, w, epilogue, y, cx.cpu.has_i8mm};
  const auto multiply_strip = NN2CODE_PICK_INTEGERS(cx.cpu, multiply_strip);
  for (int64_t row = 0; row < rows; row += band) {
    const int64_t end_row = least(row + band, rows);
    cx.parallel_ranges(strips, (end_row - row + 2) * w.strip_bytes() / 24, [&](int64_t first, int64_t end, int) {
      const FlushSubnormals flush;
      for (int64_t strip = first; strip < end; ++strip) multiply_strip(p, strip, row, end_row);
      epilogue.apply_tail(cx.cpu.isa, y, row, end_row, first * kStrip, least(end * kStrip, w.columns));
    });
  }
}

}  // namespace NN2CODE_NAMESPACE
