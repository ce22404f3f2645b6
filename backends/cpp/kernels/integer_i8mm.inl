// An integer product with Arm's i8mm, which multiplies two rows by two columns, eight deep. Both are put into that
// order for each block, so the stored weights are those of every other processor.

constexpr int kFewestPairedRows = 8;  // to pay for ordering the weights

// For each two rows, and each eight of the depth, eight bytes of one and then of the other.
inline void pair_rows(const int8_t* const* rows, int64_t count, int64_t depth_steps, int8_t* to) {
  for (; count >= 2; count -= 2, rows += 2) {
    const int8_t *first = rows[0], *second = rows[1];
    int64_t k = 0;
    for (; k + 2 <= depth_steps; k += 2, to += 16)
      vst1q_s8(to, vcombine_s8(vld1_s8(first + 4 * k), vld1_s8(second + 4 * k)));
    if (k == depth_steps) continue;
    const int32_t last[] = {read_word(first + 4 * k), 0, read_word(second + 4 * k), 0};
    store(to, load_bytes(last)), to += 16;
  }
}

// The same for each two of a strip's columns.
template <int V>
NN2CODE_INLINE void pair_columns(const int8_t* packed, int64_t depth_steps, int8_t* to) {
  for (int64_t k = 0; k < depth_steps; k += 2, packed += 128) {
    NN2CODE_UNROLL
    for (int v = 0; v < V; ++v, to += 32) {
      const int32x4_t first = vreinterpretq_s32_s8(vld1q_s8(packed + 16 * v));
      const int32x4_t second = k + 1 < depth_steps ? vreinterpretq_s32_s8(vld1q_s8(packed + 64 + 16 * v)) : ints(0).v;
      vst1q_s8(to, vreinterpretq_s8_s32(vzip1q_s32(first, second)));
      vst1q_s8(to + 16, vreinterpretq_s8_s32(vzip2q_s32(first, second)));
    }
  }
}

template <int RowPairs, int V>
NN2CODE_INLINE void multiply_pair_tile(const int8_t* a, int64_t pair_bytes, const int8_t* w, const Ints (&start)[V],
                                       int32_t* out) {
  int32x4_t sums[RowPairs][2 * V];
  NN2CODE_UNROLL
  for (int i = 0; i < RowPairs * 2 * V; ++i) sums[i / (2 * V)][i % (2 * V)] = ints(0).v;
  for (intptr_t k = -pair_bytes; k; k += 16, w += 32 * V) {
    arm::Register rows[RowPairs];
    NN2CODE_UNROLL
    for (int r = 0; r < RowPairs; ++r) rows[r] = arm::fetch(a + (r + 1) * pair_bytes, k);
    arm::each<V>([&](auto v) NN2CODE_INLINE_LAMBDA {
      const arm::Register columns[] = {arm::fetch<32 * v>(w), arm::fetch<32 * v + 16>(w)};
      NN2CODE_UNROLL
      for (int i = 0; i < 2 * RowPairs; ++i) arm::add_matrices(sums[i / 2][2 * v + i % 2], rows[i / 2], columns[i % 2]);
    });
  }
  NN2CODE_UNROLL
  for (int i = 0; i < RowPairs * V; ++i) {
    const int r = i / V, v = i % V;
    const int64x2_t left = vreinterpretq_s64_s32(sums[r][2 * v]), right = vreinterpretq_s64_s32(sums[r][2 * v + 1]);
    store(out + (2 * r * V + v) * kLanes, Ints{vreinterpretq_s32_s64(vzip1q_s64(left, right))} + start[v]);
    store(out + ((2 * r + 1) * V + v) * kLanes, Ints{vreinterpretq_s32_s64(vzip2q_s64(left, right))} + start[v]);
  }
}

// `rows` is even.
template <int V>
NN2CODE_NOINLINE void multiply_pairs(const int8_t* a, int64_t pair_bytes, int64_t rows, const int8_t* w,
                                     const Ints (&start)[V], int32_t* out) {
  for (; rows >= 6; rows -= 6, a += 3 * pair_bytes, out += 6 * V * kLanes)
    multiply_pair_tile<3>(a, pair_bytes, w, start, out);
  for (; rows > 0; rows -= 2, a += pair_bytes, out += 2 * V * kLanes)
    multiply_pair_tile<1>(a, pair_bytes, w, start, out);
}
