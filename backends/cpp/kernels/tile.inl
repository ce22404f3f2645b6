constexpr int kTileColumns = kTileVectors * kLanes;

// The weights of a tile: one panel for each vector, or one for all where vectors are narrower than a panel.
template <int Vectors>
struct Panels {
  static constexpr int kCount = kLanes == kPanel ? Vectors : 1;
  const float* at[kCount];

  NN2CODE_INLINE Panels(const float* first, int64_t stride) {
    NN2CODE_UNROLL
    for (int i = 0; i < kCount; ++i) at[i] = first + i * stride;
  }
  NN2CODE_INLINE Vec vector(int v, int row) const {
    return load((kCount > 1 ? at[v] : at[0] + v * kLanes) + row * kPanel);
  }
  NN2CODE_INLINE void advance(int64_t rows) {
    NN2CODE_UNROLL
    for (int i = 0; i < kCount; ++i) {
      at[i] += rows * kPanel;
      NN2CODE_OPAQUE(at[i]);
    }
  }
};

template <int Rows, int Vectors>
NN2CODE_INLINE void accumulate(Vec (&sums)[Rows][Vectors], const float* const (&rows)[Rows], int64_t k,
                               const Panels<Vectors>& weights, int step) {
  Vec w[Vectors];
  NN2CODE_UNROLL
  for (int v = 0; v < Vectors; ++v) w[v] = weights.vector(v, step);
  NN2CODE_UNROLL
  for (int r = 0; r < Rows; ++r) {
    const Vec x = splat((rows[r] + step)[k]);
    NN2CODE_UNROLL
    for (int v = 0; v < Vectors; ++v) add_product(sums[r][v], x, w[v]);
  }
}

// An engine for WebAssembly does all the loads of a loop's body first, so an unrolled body would spill.
template <int Rows, int Vectors>
NN2CODE_INLINE void accumulate_singly(Vec (&sums)[Rows][Vectors], const float* const (&rows)[Rows], intptr_t k,
                                      intptr_t end, Panels<Vectors>& weights) {
  NN2CODE_ROLLED
  for (; k != end; ++k, weights.advance(1)) accumulate(sums, rows, k, weights, 0);
}

template <int Rows, int Vectors, class F>
NN2CODE_INLINE void each_sum(Vec (&sums)[Rows][Vectors], F f) {
  NN2CODE_UNROLL
  for (int r = 0; r < Rows; ++r) {
    NN2CODE_UNROLL
    for (int v = 0; v < Vectors; ++v) f(sums[r][v], r, v);
  }
}

template <int Rows, int Vectors, class Lanes>
NN2CODE_INLINE void finish(const Tile& t, Vec (&sums)[Rows][Vectors], int64_t repeat, int64_t column, int has_low,
                           int has_high, Lanes last_lanes) {
  if (t.residual[0]) {
    const int64_t offset = repeat * t.residual_step + column;
    each_sum(sums, [&](Vec& sum, int r, int v) NN2CODE_INLINE_LAMBDA {
      const float* other = t.residual[r] + offset + v * kLanes;
      sum = sum + (v < Vectors - 1 ? load(other) : load(other, last_lanes));
    });
  }
  if (has_low)
    each_sum(sums, [low = splat(t.low)](Vec& sum, int, int) NN2CODE_INLINE_LAMBDA { sum = at_least(sum, low); });
  if (has_high)
    each_sum(sums, [high = splat(t.high)](Vec& sum, int, int) NN2CODE_INLINE_LAMBDA { sum = at_most(sum, high); });
  const int64_t offset = repeat * t.out_step + column;
  NN2CODE_UNROLL
  for (int r = 0; r < Rows; ++r) {
    float* out = t.out[r] + offset;
    NN2CODE_UNROLL
    for (int v = 0; v < Vectors - 1; ++v) store(out + v * kLanes, sums[r][v]);
    store(out + (Vectors - 1) * kLanes, sums[r][Vectors - 1], last_lanes);
  }
}

// Columns `first` to `end`, `Vectors` at a time, the last of which has `last_lanes`.
template <int Rows, int Vectors, class Lanes>
void multiply_columns(Tile& t, int64_t first, int64_t end, Lanes last_lanes) {
  // As integers, since floats would each take a vector register from the sums.
  int has_low = t.low > -INFINITY, has_high = t.high < INFINITY;
  NN2CODE_OPAQUE(has_low);
  NN2CODE_OPAQUE(has_high);
  constexpr int kLinesPerStep = Panels<Vectors>::kCount;
  const int64_t ahead_step = t.ahead_step * 4 * kLinesPerStep, panel_stride = t.panel_stride;
  const int64_t unrolled = t.depth & ~3, rest = t.depth & 3;
  const float* const* last_tap = t.rows + t.taps * kMaxTileRows;
  uintptr_t ahead = t.ahead;
  for (int64_t repeat = 0; repeat < t.repeats; ++repeat) {
    const int64_t start = repeat * t.row_step, stop = start + unrolled;
    for (int64_t column = first; column < end; column += Vectors * kLanes) {
      Vec sums[Rows][Vectors];
      NN2CODE_UNROLL
      for (int v = 0; v < Vectors; ++v) {
        const Vec bias = t.bias ? load(t.bias + column + v * kLanes) : zero();
        NN2CODE_UNROLL
        for (int r = 0; r < Rows; ++r) sums[r][v] = bias;
      }

      Panels<Vectors> weights(t.weights + (column >> 4) * panel_stride + (column & 15), panel_stride);
      for (const float* const* tap = t.rows; tap != last_tap; tap += kMaxTileRows) {
        if (!tap[0]) {
          weights.advance(t.depth);
          continue;
        }
        const float* rows[Rows];
        NN2CODE_UNROLL
        for (int r = 0; r < Rows; ++r) rows[r] = tap[r];
        if constexpr (kIsa == Isa::simd128) {
          accumulate_singly(sums, rows, start, start + t.depth, weights);
          continue;
        }
        int64_t k = start;
#ifdef NN2CODE_ARM_TILES
        if constexpr (kIsa == Isa::neon) {
          const void* ends[Rows];
          NN2CODE_UNROLL
          for (int r = 0; r < Rows; ++r) ends[r] = rows[r] + stop;
          arm::Accumulator<arm::Floats, Rows, Vectors>::run(sums, ends, -4 * unrolled, weights.at[0]);
          k = stop, weights.at[0] += unrolled * kPanel;
        }
#endif
        for (; k != stop; weights.advance(4), k += 4, ahead += ahead_step) {
          NN2CODE_OPAQUE(k);
          NN2CODE_UNROLL
          for (int line = 0; line < kLinesPerStep; ++line) prefetch(ahead + line * kCacheLine);
          NN2CODE_UNROLL
          for (int i = 0; i < 4; ++i) accumulate(sums, rows, k, weights, i);
        }
        for (int64_t left = rest; left; --left, ++k, weights.advance(1)) {
          NN2CODE_OPAQUE(left);
          accumulate(sums, rows, k, weights, 0);
        }
      }

      finish(t, sums, repeat, column, has_low, has_high, last_lanes);
    }
  }
  t.ahead = ahead;
}

template <int Rows, int Vectors = kTileVectors>
NN2CODE_INLINE void multiply_rest(Tile& t, int64_t column, int64_t end) {
  if constexpr (Vectors > 1) {
    if (end - column <= (Vectors - 1) * kLanes) return multiply_rest<Rows, Vectors - 1>(t, column, end);
  }
  multiply_columns<Rows, Vectors>(t, column, end, static_cast<int>(end - column - (Vectors - 1) * kLanes));
}

template <int Rows = kTileRows>
void multiply(Tile& t, int rows, int64_t columns) {
  if constexpr (Rows > 1) {
    if (rows < Rows) return multiply<Rows - 1>(t, rows, columns);
  }
  const int64_t whole = columns / kTileColumns * kTileColumns;
  if (whole) multiply_columns<Rows, kTileVectors>(t, 0, whole, AllLanes());
  if (whole < columns) multiply_rest<Rows>(t, whole, columns);
}

constexpr TileKernel kTileKernel = {kTileRows, kLanes, most(kTileColumns, kPanel), multiply<>};

void pack_rows(const float* from, int64_t depth_stride, int64_t depth, int64_t columns, float* to) {
  for (int64_t k = 0; k < depth; ++k, from += depth_stride, to += kPanel) {
    NN2CODE_UNROLL
    for (int i = 0; i < kPanel; i += kLanes) {
      const int lanes = static_cast<int>(columns - i);
      store(to + i, lanes >= kLanes ? load(from + i) : lanes > 0 ? load(from + i, lanes) : zero());
    }
  }
}

void pack_columns(const float* from, int64_t depth_stride, int64_t column_stride, int64_t depth, int64_t columns,
                  float* to) {
  int64_t k = 0;
  for (; depth_stride == 1 && columns == kPanel && k + 4 <= depth; k += 4) {
    for (int64_t j = 0; j < kPanel; j += 4) {
      const float* p = from + j * column_stride + k;
      transpose_4x4({p, p + column_stride, p + 2 * column_stride, p + 3 * column_stride}, to + k * kPanel + j, kPanel);
    }
  }
  for (; k < depth; ++k) {
    for (int64_t j = 0; j < kPanel; ++j)
      to[k * kPanel + j] = j < columns ? from[k * depth_stride + j * column_stride] : 0;
  }
}

template <class Half>
void widen_halves(const void* from, int64_t count, float* to) {
  for (int64_t i = 0; i < count; i += kLanes) store(to + i, load(static_cast<const Half*>(from) + i));
}
