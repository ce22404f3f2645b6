// Nibbles times rows of bytes with Arm's i8mm, which multiplies two columns by two rows, eight deep.

// What the pieces of two rows become, where they lie. Each has 16 of the depth: that of the low nibbles of two steps
// for both rows, and then that of the high ones.
struct FirstOfPair {
  int8_t steps[32];
  float scales[2], minus_sums[2];
};
struct SecondOfPair {
  int8_t steps[32];
  int32_t offsets[2][2];  // [plane][row]
};

void pair_pieces(BytePiece* first, BytePiece* second, int64_t count) {
  for (; count; --count, ++first, ++second) {
    const BytePiece a = *first, b = *second;
    FirstOfPair x = {{}, {a.scale, b.scale}, {a.minus_sum, b.minus_sum}};
    SecondOfPair y = {{}, {{a.offsets[0], b.offsets[0]}, {a.offsets[1], b.offsets[1]}}};
    for (int half = 0; half < 2; ++half) {
      const int32x4_t of_a = vreinterpretq_s32_s8(vld1q_s8(a.steps + 16 * half));
      const int32x4_t of_b = vreinterpretq_s32_s8(vld1q_s8(b.steps + 16 * half));
      vst1q_s8(half ? y.steps : x.steps, vreinterpretq_s8_s32(vuzp1q_s32(of_a, of_b)));
      vst1q_s8((half ? y.steps : x.steps) + 16, vreinterpretq_s8_s32(vuzp2q_s32(of_a, of_b)));
    }
    std::memcpy(first, &x, sizeof x), std::memcpy(second, &y, sizeof y);
  }
}

// The two words at `offset` in a piece, twice.
NN2CODE_INLINE Ints of_both_rows(const BytePiece* piece, size_t offset) {
  int64_t words;
  std::memcpy(&words, reinterpret_cast<const char*>(piece) + offset, sizeof words);
  return {vreinterpretq_s32_s64(vdupq_n_s64(words))};
}

// Sixteen of the depth, for four columns.
template <int RowPairs>
NN2CODE_INLINE void add_sixteen(int32x4_t (&sums)[RowPairs][2], const uint8_t* codes, const BytePiece* pieces,
                                int64_t stride) {
  const int32x4_t first = vreinterpretq_s32_s8(arm::fetch<0>(codes));
  const int32x4_t second = vreinterpretq_s32_s8(arm::fetch<kStepBytes>(codes));
  const Bytes both[] = {{vreinterpretq_s8_s32(vzip1q_s32(first, second))},
                        {vreinterpretq_s8_s32(vzip2q_s32(first, second))}};
  arm::each<2>([&](auto half) NN2CODE_INLINE_LAMBDA {
    const Bytes left = half ? high_nibbles(both[0]) : low_nibbles(both[0]);
    const Bytes right = half ? high_nibbles(both[1]) : low_nibbles(both[1]);
    NN2CODE_UNROLL
    for (int r = 0; r < RowPairs; ++r) {
      const arm::Register rows = arm::fetch<16 * half>(pieces + r * stride);
      arm::add_matrices(sums[r][0], left.v, rows), arm::add_matrices(sums[r][1], right.v, rows);
    }
  });
}

// A vector of sums has two columns, each for both rows of a pair.
template <int RowPairs>
NN2CODE_NOINLINE void multiply_pair_tile(const ByteProduct& p, int64_t row, int64_t column) {
  const Blocks& w = p.weights;
  const BlockStrip<1> strip(w, column);
  const int64_t blocks = w.blocks(), in_block = w.block / w.piece, halves = w.piece / 16, planes = w.planes;
  const int64_t apart = p.row_pieces, stride = 2 * apart;
  const BytePiece* pieces = p.pieces + row * apart;
  const uint8_t* codes = strip.codes;
  Vec totals[RowPairs][2];
  NN2CODE_UNROLL
  for (int i = 0; i < 2 * RowPairs; ++i) totals[i / 2][i % 2] = zero();
  const auto twice_each = [](Vec x, int side)
                              NN2CODE_INLINE_LAMBDA { return Vec{side ? vzip2q_f32(x.v, x.v) : vzip1q_f32(x.v, x.v)}; };

  for (int64_t block = 0; block < blocks; ++block) {
    for (const BytePiece* last = pieces + in_block; pieces < last; ++pieces) {
      for (int64_t plane = 0; plane < planes; ++plane) {
        int32x4_t sums[RowPairs][2];
        NN2CODE_UNROLL
        for (int r = 0; r < RowPairs; ++r)
          sums[r][0] = sums[r][1] =
              of_both_rows(pieces + r * stride + apart, offsetof(SecondOfPair, offsets) + 8 * plane).v;
        NN2CODE_ROLLED
        for (int64_t half = 0; half < halves; ++half, codes += 2 * kStepBytes)
          add_sixteen(sums, codes, pieces + half * apart, stride);
        const Vec scale = plane ? strip.scale(block, 0) * splat(16.0f) : strip.scale(block, 0);
        NN2CODE_UNROLL
        for (int i = 0; i < 2 * RowPairs; ++i) {
          const Vec of_rows = from_bits(of_both_rows(pieces + i / 2 * stride, offsetof(FirstOfPair, scales)));
          add_product(totals[i / 2][i % 2], to_floats({sums[i / 2][i % 2]}), twice_each(scale, i % 2) * of_rows);
        }
      }
      if (!strip.zeros) continue;
      const Vec shift = strip.zero_point(block, 0) * strip.scale(block, 0);
      NN2CODE_UNROLL
      for (int i = 0; i < 2 * RowPairs; ++i) {
        const Vec of_rows = from_bits(of_both_rows(pieces + i / 2 * stride, offsetof(FirstOfPair, minus_sums)));
        add_product(totals[i / 2][i % 2], twice_each(shift, i % 2), of_rows);
      }
    }
  }
  NN2CODE_UNROLL
  for (int r = 0; r < RowPairs; ++r) {
    strip.finish({{vuzp1q_f32(totals[r][0].v, totals[r][1].v)}}, p.epilogue, row + 2 * r, p.y);
    strip.finish({{vuzp2q_f32(totals[r][0].v, totals[r][1].v)}}, p.epilogue, row + 2 * r + 1, p.y);
  }
}

// Gives the row that has no pair, if there is one.
int64_t multiply_pairs(const ByteProduct& p, int64_t first, int64_t row, int64_t end_row) {
  for (int64_t pairs; (pairs = (end_row - row) / 2) > 0; row += 2 * pairs) {
    pairs = pairs >= 6 ? 6 : pairs >= 3 ? 3 : 1;
    const auto tile = pairs == 6 ? multiply_pair_tile<6> : pairs == 3 ? multiply_pair_tile<3> : multiply_pair_tile<1>;
    for (int64_t column = first; column < first + kStrip; column += kLanes) tile(p, row, column);
  }
  return row;
}
