// A block of an integer product: strips of columns run over its rows. Items are int16, or bytes where the
// processor has a product of them. x86 without VNNI has one that saturates, so there the weights that could make it
// do so are split over two steps.

// The weights of a strip: vector `v` of step `k` lies at `data + k * step + v * across`.
struct Strip {
  const int8_t* data;
  int64_t step, across, depth_steps;
  // Steps that follow those, each for the items at its offset in a row.
  const int32_t *extra = nullptr, *end_extra = nullptr;
};

#ifndef NN2CODE_WITHOUT_NEON
#if defined(NN2CODE_ARM_TILES) && NN2CODE_DOT_PRODUCT
#include "integer_i8mm.inl"
#endif
#endif

template <class Item>
NN2CODE_INLINE auto load_weights(const int8_t* p) {
  if constexpr (sizeof(Item) == 1) {
    return load_bytes(p);
  } else {
    return load_pairs(p);
  }
}

template <int R, int V, class Item>
NN2CODE_INLINE void multiply_step(const Item* a, int64_t stride, const int8_t* w, int64_t across, Ints (&sums)[R][V]) {
  std::conditional_t<sizeof(Item) == 1, Bytes, Pairs> weights[V];
  NN2CODE_UNROLL
  for (int v = 0; v < V; ++v) weights[v] = load_weights<Item>(w + v * across);
  NN2CODE_UNROLL
  for (int r = 0; r < R; ++r) {
    const auto x = splat_items(a + r * stride);
    NN2CODE_UNROLL
    for (int v = 0; v < V; ++v) sums[r][v] = dot(sums[r][v], x, weights[v]);
  }
}

template <int R, int V, class Item>
NN2CODE_INLINE void multiply_tile(const Item* row, int64_t stride, const Strip& strip, const Ints (&start)[V],
                                  int32_t* out) {
  Ints sums[R][V];
  NN2CODE_UNROLL
  for (int i = 0; i < R * V; ++i) sums[i / V][i % V] = start[i % V];
  const int8_t* w = strip.data;
  const int64_t step = NN2CODE_DOT_PRODUCT ? strip.step : V * kBytes,
                across = NN2CODE_DOT_PRODUCT && kLanes == 16 ? strip.across : kBytes;
  const Item *a = row, *end = a + 4 * strip.depth_steps;
#if defined(NN2CODE_ARM_TILES) && NN2CODE_DOT_PRODUCT
  if (step) {
    const int64_t whole = strip.depth_steps & ~3;
    const void* ends[R];
    a += 4 * whole;
    NN2CODE_UNROLL
    for (int r = 0; r < R; ++r) ends[r] = a + r * stride;
    arm::Accumulator<arm::FourBytes, R, V>::run(sums, ends, -4 * whole, w);
    w += whole * step;
  }
  for (; a < end; a += 4, w += step) multiply_step(a, stride, w, across, sums);
#else
  // An engine for WebAssembly does all the loads of a loop's body first, so two steps would spill.
  constexpr int kItems = kIsa == Isa::simd128 ? 2 : 4;
  do {
    multiply_step(a, stride, w, across, sums), w += step;
    if (sizeof(Item) * kItems == 8) multiply_step(a + 2, stride, w, across, sums), w += step;
  } while ((a += kItems) < end);
#endif
  if constexpr (sizeof(Item) == 1 && !NN2CODE_DOT_PRODUCT) {
    for (const int32_t* offset = strip.extra; offset < strip.end_extra; ++offset, w += step)
      multiply_step(row + *offset, stride, w, across, sums);
  }
  NN2CODE_UNROLL
  for (int i = 0; i < R * V; ++i) store(out + i * kLanes, sums[i / V][i % V]);
}

template <int V, class Item>
NN2CODE_NOINLINE void multiply_rows(const Item* a, int64_t stride, int64_t rows, const Strip strip,
                                    const Ints (&start)[V], int32_t* out) {
  // A dot product takes several cycles, so one vector of columns needs more rows to keep the units busy.
  constexpr int R = NN2CODE_DOT_PRODUCT && V == 1 ? 8 : sizeof(Item) == 1 ? kByteRows : kProductRows;
  for (; rows >= R; rows -= R, a += R * stride, out += R * V * kLanes) multiply_tile<R>(a, stride, strip, start, out);
  for (; R > 4 && rows >= 3; rows -= 3, a += 3 * stride, out += 3 * V * kLanes)
    multiply_tile<3>(a, stride, strip, start, out);
  for (; rows > 0; --rows, a += stride, out += V * kLanes) multiply_tile<1>(a, stride, strip, start, out);
}

template <bool HasZeroPoints, int V>
NN2CODE_INLINE void widen_strip(const Strip strip, const Ints (&zeros)[V], int8_t* to) {
  Pairs zero[V];
  NN2CODE_UNROLL
  for (int v = 0; v < V; ++v) zero[v] = pair_up(zeros[v], zeros[v]);
  for (const int8_t *from = strip.data, *end = from + strip.depth_steps * 64; from < end;
       from += 64, to += 2 * V * kBytes) {
    prefetch(reinterpret_cast<uintptr_t>(from) + kWeightsAhead);
    NN2CODE_UNROLL
    for (int v = 0; v < V; ++v) {
      Pairs first, second;
      split_fours(from + v * strip.across, first, second);
      store(to + v * kBytes, HasZeroPoints ? first - zero[v] : first);
      store(to + (V + v) * kBytes, HasZeroPoints ? second - zero[v] : second);
    }
  }
}

// One row reads each weight once, so nothing is gained by storing it widened.
template <int V>
NN2CODE_INLINE void multiply_packed(const int16_t* a, const Strip strip, const Ints (&start)[V], int32_t* out) {
  Ints sums[V];
  NN2CODE_UNROLL
  for (int v = 0; v < V; ++v) sums[v] = start[v];
  for (const int8_t *from = strip.data, *end = from + strip.depth_steps * 64; from < end; from += 64, a += 4) {
    prefetch(reinterpret_cast<uintptr_t>(from) + kWeightsAhead);
    NN2CODE_UNROLL
    for (int v = 0; v < V; ++v) {
      Pairs first, second;
      split_fours(from + v * strip.across, first, second);
      sums[v] = dot(dot(sums[v], splat_items(a), first), splat_items(a + 2), second);
    }
  }
  NN2CODE_UNROLL
  for (int v = 0; v < V; ++v) store(out + v * kLanes, sums[v]);
}

// Where a pair of weights could saturate, its step keeps the first of each pair, and an extra step takes the second.
template <int V, class Vector>
NN2CODE_INLINE Strip split_strip(const Strip packed, int8_t* to) {
  int8_t* spare = to + packed.depth_steps * V * kBytes;
  int32_t* offsets = reinterpret_cast<int32_t*>(spare + packed.depth_steps * V * kBytes);
  Strip split = {to, 0, 0, packed.depth_steps, offsets};
  for (int64_t k = 0; k < packed.depth_steps; ++k, to += V * kBytes) {
    const int8_t* from = packed.data + k * 64;
    prefetch(reinterpret_cast<uintptr_t>(from) + kWeightsAhead);
    Vector weights[V];
    NN2CODE_UNROLL
    for (int v = 0; v < V; ++v) weights[v] = load_bytes(from + v * packed.across);
    const bool is_split = may_saturate(weights);
    NN2CODE_UNROLL
    for (int v = 0; v < V; ++v) {
      const Vector second = second_of_pairs(weights[v], is_split);
      store(to + v * kBytes, weights[v] ^ second), store(spare + v * kBytes, second);
    }
    *offsets = static_cast<int32_t>(4 * k);
    offsets += is_split, spare += is_split * V * kBytes;
  }
  split.end_extra = offsets;
  return split;
}

// Memory of one thread, which `direct` measures.
struct Scratch {
  int32_t *sums, *row_sums;
  int8_t* weights;
  const int8_t* paired_rows;  // for i8mm, or null
};

template <int V, class Item>
void run_strip(const IntegerProduct& p, const ProductBlock& block, const Rows<Item>& rows, int64_t column,
               const Scratch& scratch) {
  const int64_t depth_steps = p.depth_steps(), padded = p.padded_columns();
  const int8_t* packed = block.weights + column / 16 * depth_steps * 64 + column % 16 * 4;
  const int32_t* column_sums = reinterpret_cast<const int32_t*>(block.weights + padded * depth_steps * 4);
  const int8_t* zero_points = block.weights + padded * (depth_steps + 1) * 4;
  Finisher<V> finisher;
  Ints start[V], zeros[V];
  prepare(finisher, p.rescale, block.group * padded + column, p.y, p.columns - column, start);
  NN2CODE_UNROLL
  for (int v = 0; v < V; ++v) {
    start[v] = start[v] - ints(rows.zero) * load(column_sums + column + v * kLanes);
    zeros[v] = load(zero_points + column + v * kLanes);
  }
  Strip strip = {packed, 64, kLanes == 16 ? depth_steps * 64 : kBytes, depth_steps};
  if constexpr (sizeof(Item) == 2) {
    if (block.rows == 1 && !p.has_zero_points) {
      multiply_packed(rows.items, strip, start, scratch.sums);
      return finish(finisher, scratch.sums, 1, p.y.data, block.output + block.first_row * p.y.pitch + column);
    }
    p.has_zero_points ? widen_strip<true>(strip, zeros, scratch.weights)
                      : widen_strip<false>(strip, zeros, scratch.weights);
    strip.data = scratch.weights;
  } else if constexpr (!NN2CODE_DOT_PRODUCT) {
    strip = split_strip<V, Bytes>(strip, scratch.weights);
  }
  for (int64_t row = 0; row < block.rows; row += kFinishedRows) {
    const int64_t count = least(kFinishedRows, block.rows - row),
                  done = kIsa == Isa::neon && scratch.paired_rows ? count & ~1 : 0;
#if defined(NN2CODE_ARM_TILES) && NN2CODE_DOT_PRODUCT
    if (done) {
      const int64_t pair_bytes = round_up(depth_steps, 2) * 8;
      if (!row) pair_columns<V>(packed, depth_steps, scratch.weights);
      multiply_pairs(scratch.paired_rows + row / 2 * pair_bytes, pair_bytes, done, scratch.weights, start,
                     scratch.sums);
    }
#endif
    multiply_rows(rows.items + (row + done) * rows.stride, rows.stride, count - done, strip, start,
                  scratch.sums + done * V * kLanes);
    for (int64_t r = 0; sizeof(Item) == 1 && p.has_zero_points && r < count; ++r) {
      NN2CODE_UNROLL
      for (int v = 0; v < V; ++v) {
        int32_t* sums = scratch.sums + (r * V + v) * kLanes;
        store(sums, load(sums) - ints(scratch.row_sums[row + r]) * zeros[v]);
      }
    }
    finish(finisher, scratch.sums, count, p.y.data, block.output + (block.first_row + row) * p.y.pitch + column);
  }
}

// Bytes have no room for a weight less its zero point, so that is taken from the sums: each row's sum times it.
template <class Item>
NN2CODE_INLINE void sum_rows(const IntegerProduct& p, const Rows<Item>& rows, int64_t count, const Scratch& scratch) {
  // With VNNI or Arm's dot product, every step reads the same vector.
  int8_t one_vector[kBytes];
  int8_t* ones = NN2CODE_DOT_PRODUCT ? one_vector : scratch.weights;
  for (int64_t k = 0; k < (NN2CODE_DOT_PRODUCT ? 1 : p.depth_steps()); ++k) store(ones + k * kBytes, bytes(1));
  const Ints nothing[1] = {ints(0)};
  for (int64_t row = 0; row < count; row += kFinishedRows) {
    const int64_t some = least(kFinishedRows, count - row);
    multiply_rows(rows.items + row * rows.stride, rows.stride, some, {ones, 0, 0, p.depth_steps()}, nothing,
                  scratch.sums);
    for (int64_t r = 0; r < some; ++r) scratch.row_sums[row + r] = scratch.sums[r * kLanes];
  }
}

template <class Item>
void run_block(const IntegerProduct& p, const ProductBlock& block, char* own) {
  Scratch scratch = {};
  scratch.sums = reinterpret_cast<int32_t*>(own);
  scratch.row_sums = scratch.sums + kFinishedRows * kWidestStrip;
  scratch.weights = reinterpret_cast<int8_t*>(scratch.row_sums + kMostBlockRows);
  const bool copies_weights = !NN2CODE_DOT_PRODUCT || p.uses_i8mm;
  Item* items = reinterpret_cast<Item*>(scratch.weights + copies_weights * p.strip_bytes(kProductVectors * kLanes));
  Rows<Item> rows = {};
  with_input_type(p.is_signed, [&](auto byte) { rows = gather_rows<Item, decltype(byte)>(p, block, items); });
  if constexpr (sizeof(Item) == 1) {
    if (p.has_zero_points) sum_rows(p, rows, block.rows, scratch);
  }
#if defined(NN2CODE_ARM_TILES) && NN2CODE_DOT_PRODUCT
  if (p.uses_i8mm && block.rows >= kFewestPairedRows) {
    scratch.paired_rows = items + block.rows * p.row_items();
    pair_rows(rows.items, rows.stride, block.rows, p.depth_steps(), items + block.rows * p.row_items());
  }
#endif
  for (int64_t column = block.first_column; column < block.end_column;) {
    const int64_t vectors = (block.end_column - column + kLanes - 1) / kLanes;
    const int width = vectors >= kProductVectors ? kProductVectors : vectors >= 2 ? 2 : 1;
    (width == 1   ? run_strip<1, Item>
     : width == 2 ? run_strip<2, Item>
                  : run_strip<kProductVectors, Item>)(p, block, rows, column, scratch);
    column += width * kLanes;
  }
}
