#include "strips.inl"

#ifndef NN2CODE_WITHOUT_NEON
#if defined(NN2CODE_ARM_TILES) && NN2CODE_DOT_PRODUCT
#include "byte_matmul_i8mm.inl"

// Sixteen of the depth, from `k` before the end of a piece. A vector of each row serves the four halves of two steps.
template <int Rows, int Vectors>
NN2CODE_INLINE void add_by_lanes(Ints (&sums)[Rows][Vectors], const uint8_t*& codes, const int8_t* ends, int64_t stride,
                                 int64_t& k) {
  Bytes both[2][Vectors];
  arm::Register rows[Rows];
  arm::each<2 * Vectors>([&](auto i) NN2CODE_INLINE_LAMBDA {
    both[i / Vectors][i % Vectors].v = arm::fetch<i / Vectors * kStepBytes + i % Vectors * 16>(codes);
  });
  NN2CODE_UNROLL
  for (int r = 0; r < Rows; ++r) rows[r] = arm::fetch(ends + r * stride * kBytePieceBytes, k);
  if (Rows == 1) fetch_ahead_of(codes), fetch_ahead_of(codes + kStepBytes);
  k += 16, codes += 2 * kStepBytes;
  __asm__ volatile("" : "+r"(k), "+r"(codes));  // while the loads are under way
  Bytes nibbles[4][Vectors];
  NN2CODE_UNROLL
  for (int i = 0; i < 4 * Vectors; ++i) {
    const int half = i / (2 * Vectors), step = i / Vectors % 2, v = i % Vectors;
    arm::Register &to = nibbles[2 * step + half][v].v, from = both[step][v].v;
    if (half) __asm__ volatile("ushr %0.16b, %1.16b, #4" : "=w"(to) : "w"(from));
    if (!half) __asm__ volatile("and %0.16b, %1.16b, %2.16b" : "=w"(to) : "w"(from), "w"(bytes(15).v));
  }
  arm::each<4>([&](auto lane) NN2CODE_INLINE_LAMBDA {
    NN2CODE_UNROLL
    for (int i = 0; i < Rows * Vectors; ++i)
      arm::FourBytes::add<lane>(sums[i % Rows][i / Rows].v, nibbles[lane][i / Rows].v, rows[i % Rows]);
  });
}
#endif
#endif

// Rounds one row. An infinity or a NaN makes its piece's scale NaN.
void round_row(const float* row, const Blocks& w, BytePiece* piece) {
  constexpr int kVectors = 32 / kLanes;
  for (int64_t first = 0, end = w.pieces() * w.piece; first < end; first += w.piece, ++piece) {
    const int count = static_cast<int>(least(w.depth - first, w.piece));
    Vec x[kVectors], largest = splat(0x1p-100f), flaws = zero(), sum = zero();
    NN2CODE_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      const int lanes = count - v * kLanes;
      x[v] = lanes >= kLanes ? load(row + first + v * kLanes)
             : lanes > 0     ? load(row + first + v * kLanes, lanes)
                             : zero();
      largest = best_of(largest, abs(x[v]));
      flaws = fma(x[v], zero(), flaws);
    }
    const bool is_finite = all_less(flaws, splat(1.0f));
    const float peak = max_of_lanes(largest);
    NN2CODE_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      const Ints steps = is_finite ? nearest(x[v] * splat(127 / peak)) : ints(0);
      store_low_bytes(reinterpret_cast<uint8_t*>(piece->steps) + v * kLanes, steps);
      sum = sum + to_floats(steps);
    }
    piece->describe(is_finite ? peak * (1.0f / 127) : NAN, sum_of_lanes(sum), w);
  }
}

// `count` rows from `row` on, at most `Rows`, times some vectors of a strip.
template <int Rows, int Vectors>
void multiply_tile(const ByteProduct& p, int64_t row, int count, int64_t column) {
  const Blocks& w = p.weights;
  const BlockStrip<Vectors> strip(w, column);
  if (Rows == 1) strip.fetch_past_scales();
  const BytePiece* pieces = p.pieces + row * p.row_pieces;
  const int64_t blocks = w.blocks(), in_block = w.block / w.piece, length = w.piece, planes = w.planes;
  const int64_t stride = Rows == 1 ? 0 : p.row_pieces;
  const uint8_t* codes = strip.codes;
  Vec totals[Rows][Vectors];
  NN2CODE_UNROLL
  for (int i = 0; i < Rows * Vectors; ++i) totals[i / Vectors][i % Vectors] = zero();

  for (int64_t block = 0; block < blocks; ++block) {
    for (const BytePiece* last = pieces + in_block; pieces < last; ++pieces) {
      for (int64_t plane = 0; plane < planes; ++plane) {
        NibbleSum sums[Rows][Vectors];
        NN2CODE_UNROLL
        for (int i = 0; i < Rows * Vectors; ++i) sums[i / Vectors][i % Vectors] = no_nibbles();
#if defined(NN2CODE_ARM_TILES) && NN2CODE_DOT_PRODUCT
        for (int64_t k = -length; k;) add_by_lanes(sums, codes, pieces->steps + length, stride, k);
#else
        for (int64_t k = 0; k < length; k += 8, codes += kStepBytes) {
          if (Rows == 1) fetch_ahead_of(codes);
          NN2CODE_UNROLL
          for (int half = 0; half < 2; ++half) {
            Bytes nibbles[Vectors];
            NN2CODE_UNROLL
            for (int v = 0; v < Vectors; ++v) {
              const Bytes both = load_bytes(codes + v * kBytes);
              nibbles[v] = half ? high_nibbles(both) : low_nibbles(both);
            }
            NN2CODE_UNROLL
            for (int r = 0; r < Rows; ++r) {
              const Bytes four = four_bytes(pieces[r * stride].steps + k + 4 * half);
              NN2CODE_UNROLL
              for (int v = 0; v < Vectors; ++v) sums[r][v] = add_nibbles(sums[r][v], nibbles[v], four);
            }
          }
        }
#endif
        NN2CODE_UNROLL
        for (int v = 0; v < Vectors; ++v) {
          const Vec scale = plane ? strip.scale(block, v) * splat(16.0f) : strip.scale(block, v);
          NN2CODE_UNROLL
          for (int r = 0; r < Rows; ++r) {
            const BytePiece& piece = pieces[r * stride];
            const Vec sum = to_floats(sum_of_nibbles(sums[r][v]) + ints(piece.offsets[plane]));
            totals[r][v] = fma(sum, scale * splat(piece.scale), totals[r][v]);
          }
        }
      }
      NN2CODE_UNROLL
      for (int v = 0; v < Vectors; ++v) {
        if (!strip.zeros) break;
        const Vec shift = strip.zero_point(block, v) * strip.scale(block, v);
        NN2CODE_UNROLL
        for (int r = 0; r < Rows; ++r) totals[r][v] = fma(shift, splat(pieces[r * stride].minus_sum), totals[r][v]);
      }
    }
  }
  NN2CODE_UNROLL
  for (int r = 0; r < Rows; ++r) {
    if (r < count) strip.finish(totals[r], p.epilogue, row + r, p.y);
  }
}

// A tile may read up to kMaxTileRows - 1 rows past `end_row`.
void multiply_strip(const ByteProduct& p, int64_t strip, int64_t row, int64_t end_row) {
  constexpr int kRows = kLanes == 16 ? 6 : 4, kVectors = 2, kAlone = kStripVectors < 4 ? kStripVectors : 4;
  static_assert(kRows <= kMaxTileRows);
  const int64_t first = strip * kStrip, end = first + kStrip;
#if defined(NN2CODE_ARM_TILES) && NN2CODE_DOT_PRODUCT
  if (p.is_paired) row = multiply_pairs(p, first, row, end_row);
#endif
  for (; end_row - row > kRows / 2; row += kRows) {
    for (int64_t column = first; column < end; column += kVectors * kLanes) {
      multiply_tile<kRows, kVectors>(p, row, static_cast<int>(least(end_row - row, kRows)), column);
    }
  }
  for (; row < end_row; ++row) {
    for (int64_t column = first; column < end; column += kAlone * kLanes) multiply_tile<1, kAlone>(p, row, 1, column);
  }
}
