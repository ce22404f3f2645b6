// A bit for each of up to 64 values that is not zero.
template <class V>
NN2CODE_INLINE uint64_t nonzero_bits(const float* x, int count) {
  uint64_t bits = 0;
  if (count == 64) {
    NN2CODE_UNROLL
    for (int i = 0; i < 64; i += kLanes) bits |= uint64_t{nonzero_lanes(V(load(x + i)))} << i;
    return bits;
  }
  for (int i = 0; i < count; i += kLanes)
    bits |= uint64_t{nonzero_lanes(V(i + kLanes <= count ? load(x + i) : load(x + i, count - i)))} << i;
  return bits;
}

// One row at a time, with the weights in the L1 cache: each multiplication loads its weight, but few are left.
template <class V, int Panels>
void multiply_piece(const Piece& given) {
  constexpr int kAcross = kPanel / kLanes, kVectors = Panels * kAcross;
  const Piece p = given;  // a copy, which stores cannot alias
  const float* panels[Panels];
  NN2CODE_UNROLL
  for (int i = 0; i < Panels; ++i) {
    panels[i] = p.weights + i * p.panel_stride;
    NN2CODE_OPAQUE(panels[i]);
  }
  auto bits_of = [&](const float* row)
                     NN2CODE_INLINE_LAMBDA { return row ? nonzero_bits<V>(row + p.first, p.depth) : 0; };

  // With its bits found a row early, a loop's end is known before its sums are, and costs little if mispredicted.
  uint64_t next_bits = bits_of(p.rows[0]);
  for (int64_t r = 0, fetched = 0; r < p.count; ++r) {
    uint64_t bits = next_bits;
    next_bits = bits_of(p.rows[r + 1]);
    NN2CODE_UNROLL
    for (int i = 0; i < 64; i += kPanel)
      prefetch(reinterpret_cast<uintptr_t>(p.rows[r + kRowsAhead]) + (p.first + i) * 4);
    for (const int64_t end = least(fetched + p.ahead_step, p.ahead_bytes); fetched < end; fetched += kCacheLine) {
      NN2CODE_UNROLL
      for (int i = 0; i < Panels; ++i) prefetch(p.ahead + i * p.ahead_stride + fetched);
    }

    Vec sums[kVectors];
    const float* start = p.start + r * p.start_pitch;
    NN2CODE_UNROLL
    for (int v = 0; v < kVectors; ++v) sums[v] = load(start + v * kLanes);
    const float* row = bits ? p.rows[r] + p.first : nullptr;
    for (; bits; bits &= bits - 1) {
      const int64_t k = lowest_bit(bits);
      const Vec x = splat(row[k]);
      int64_t offset = k * kPanel;
      NN2CODE_OPAQUE(offset);
      NN2CODE_UNROLL
      for (int v = 0; v < kVectors; ++v)
        sums[v] = fma(x, load(panels[v / kAcross] + offset + v % kAcross * kLanes), sums[v]);
    }

    if (!p.out) {
      NN2CODE_UNROLL
      for (int v = 0; v < kVectors; ++v) store(p.sums + (r * kVectors + v) * kLanes, sums[v]);
      continue;
    }
    auto finish = [&](int v, auto lanes) NN2CODE_INLINE_LAMBDA {
      const Vec sum = p.residual ? sums[v] + load(p.residual + r * p.residual_pitch + v * kLanes, lanes) : sums[v];
      store(p.out + r * p.out_pitch + v * kLanes, clamp(sum, p.low, p.high), lanes);
    };
    NN2CODE_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      if (v < kVectors - kAcross || (v + 1) * kLanes <= p.columns) {
        finish(v, AllLanes());
      } else if (v * kLanes < p.columns) {
        finish(v, static_cast<int>(p.columns - v * kLanes));
      }
    }
  }
}

// Narrower vectors have no kernel.
template <class V = Vec>
SparseKernel sparse_kernel() {
  if constexpr (sizeof(V) == 64) {
    return {
        kLanes,
        4,
        8,
        nonzero_bits<V>,
        {multiply_piece<V, 4>, multiply_piece<V, 5>, multiply_piece<V, 6>, multiply_piece<V, 7>, multiply_piece<V, 8>}};
  } else if constexpr (sizeof(V) == 32) {
    return {kLanes, 2, 4, nonzero_bits<V>, {multiply_piece<V, 2>, multiply_piece<V, 3>, multiply_piece<V, 4>}};
  } else {
    return {};
  }
}
