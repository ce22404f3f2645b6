// A bit for each of up to 64 places at which one of the rows is not zero.
template <class V, int Rows>
NN2CODE_INLINE uint64_t nonzero_bits(const float* const* rows, int count) {
  uint64_t bits = 0;
  auto add = [&](int i, auto lanes) NN2CODE_INLINE_LAMBDA {
    V size = abs(load(rows[0] + i, lanes));
    NN2CODE_UNROLL
    for (int r = 1; r < Rows; ++r) size = size + abs(load(rows[r] + i, lanes));
    bits |= uint64_t{nonzero_lanes(size)} << i;
  };
  if (count == 64) {
    NN2CODE_UNROLL
    for (int i = 0; i < 64; i += kLanes) add(i, AllLanes());
  } else {
    for (int i = 0; i < count; i += kLanes) add(i, count - i < kLanes ? count - i : kLanes);
  }
  return bits;
}

// A few rows at a time, with the weights in the L1 cache. Neighbouring pixels have most of their zeros in common.
template <class V, int Panels, int Rows>
void multiply_piece(const Piece& given) {
  constexpr int kAcross = kPanel / kLanes, kVectors = Panels * kAcross;
  const Piece p = given;  // a copy, which stores cannot alias
  const float* panels[Panels];
  NN2CODE_UNROLL
  for (int i = 0; i < Panels; ++i) {
    panels[i] = p.weights + i * p.panel_stride;
    NN2CODE_OPAQUE(panels[i]);
  }
  const float* rows[Rows];
  auto point_at = [&](int64_t first) NN2CODE_INLINE_LAMBDA {
    NN2CODE_UNROLL
    for (int r = 0; r < Rows; ++r) rows[r] = p.rows[first + r] ? p.rows[first + r] + p.first : kZeroRow;
  };

  // With its bits found early, a loop's end is known before its sums are, and costs little if mispredicted.
  point_at(0);
  uint64_t next_bits = nonzero_bits<V, Rows>(rows, p.depth);
  for (int64_t first = 0, fetched = 0; first < p.count; first += Rows) {
    uint64_t bits = next_bits;
    point_at(first + Rows);
    next_bits = nonzero_bits<V, Rows>(rows, p.depth);
    for (int r = 0; r < Rows; ++r) {
      const uintptr_t later = reinterpret_cast<uintptr_t>(p.rows[first + r + kRowsAhead]) + p.first * 4;
      NN2CODE_UNROLL
      for (int i = 0; i < 64; i += kPanel) prefetch(later + i * 4);
      if (!p.out) continue;
      const float* other = p.residual ? p.residual : p.out;
      const int64_t place = (first + r + kRowsAhead) * (p.residual ? p.residual_pitch : p.out_pitch);
      NN2CODE_UNROLL
      for (int i = 0; i < Panels; ++i) prefetch(reinterpret_cast<uintptr_t>(other) + (place + i * kPanel) * 4);
    }
    for (const int64_t end = least(fetched + Rows * p.ahead_step, p.ahead_bytes); fetched < end;
         fetched += kCacheLine) {
      NN2CODE_UNROLL
      for (int i = 0; i < Panels; ++i) prefetch(p.ahead + i * p.ahead_stride + fetched);
    }

    Vec sums[Rows][kVectors];
    NN2CODE_UNROLL
    for (int i = 0; i < Rows * kVectors; ++i)
      sums[i / kVectors][i % kVectors] = load(p.start + (first + i / kVectors) * p.start_pitch + i % kVectors * kLanes);
    for (point_at(first); bits; bits &= bits - 1) {
      const int64_t k = lowest_bit(bits);
      Vec x[Rows];
      NN2CODE_UNROLL
      for (int r = 0; r < Rows; ++r) x[r] = splat(rows[r][k]);
      int64_t offset = k * kPanel;
      NN2CODE_OPAQUE(offset);
      NN2CODE_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        const Vec weights = load(panels[v / kAcross] + offset + v % kAcross * kLanes);
        NN2CODE_UNROLL
        for (int r = 0; r < Rows; ++r) add_product(sums[r][v], x[r], weights);
      }
    }

    // The last piece's sums pass through the first rows of the room, which have been read by then.
    float* kept = p.sums + (p.out ? 0 : first * kVectors * kLanes);
    NN2CODE_UNROLL
    for (int i = 0; i < Rows * kVectors; ++i) store(kept + i * kLanes, sums[i / kVectors][i % kVectors]);
    for (int64_t r = first; p.out && r < least(first + Rows, p.count); ++r, kept += kVectors * kLanes) {
      const float* residual = p.residual ? p.residual + r * p.residual_pitch : nullptr;
      each_vector(p.columns, [&, out = p.out + r * p.out_pitch](int64_t i, auto lanes) NN2CODE_INLINE_LAMBDA {
        const Vec sum = residual ? load(kept + i) + load(residual + i, lanes) : load(kept + i);
        store(out + i, clamp(sum, p.low, p.high), lanes);
      });
    }
  }
}

template <class V, int Panels, int Rows>
constexpr SparseTile kSparseTile = {Rows, multiply_piece<V, Panels, Rows>};

// Narrower vectors have no kernel.
template <class V = Vec>
SparseKernel sparse_kernel() {
  if constexpr (sizeof(V) == 64) {
    return {
        4,
        8,
        nonzero_bits<V, 1>,
        {kSparseTile<V, 4, 4>, kSparseTile<V, 5, 3>, kSparseTile<V, 6, 3>, kSparseTile<V, 7, 2>, kSparseTile<V, 8, 2>}};
  } else if constexpr (sizeof(V) == 32) {
    return {2, 3, nonzero_bits<V, 1>, {kSparseTile<V, 2, 3>, kSparseTile<V, 3, 2>}};
  } else {
    return {};
  }
}
