// A block of an integer product: strips of columns run over its rows. Items are int16, or bytes where the
// processor has a product of them. x86 without VNNI has one that saturates, so there the weights that could make it
// do so are split over two steps.

// With fewer registers, or slower products, this would gain too little for the time that it takes to compile.
constexpr bool kFinishesInRegisters = NN2CODE_DOT_PRODUCT && kLanes == 16;

// The weights of a strip: vector `v` of step `k` lies at `data + k * step + v * across`.
struct Strip {
  const int8_t* data;
  int64_t step, across, steps;
  const int32_t* places;  // of each step's items in a row
  int64_t run_items = 0;  // that lie side by side there
  // Each step fetches a little more of the weights that come next, so that memory works while the tiles do.
  uintptr_t ahead = 0, advance = 0;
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
NN2CODE_INLINE void multiply_step(const Item* const (&a)[R], int64_t k, const int8_t* w, int64_t across,
                                  Ints (&sums)[R][V]) {
  std::conditional_t<sizeof(Item) == 1, Bytes, Pairs> weights[V];
  NN2CODE_UNROLL
  for (int v = 0; v < V; ++v) weights[v] = load_weights<Item>(w + v * across);
  NN2CODE_UNROLL
  for (int r = 0; r < R; ++r) {
    const auto x = splat_items(a[r] + k);
    NN2CODE_UNROLL
    for (int v = 0; v < V; ++v) sums[r][v] = dot(sums[r][v], x, weights[v]);
  }
}

template <int R, int V, class Item>
NN2CODE_INLINE void multiply_tile(const Item* const* rows, Strip& strip, const Ints (&start)[V], Ints (&sums)[R][V]) {
  NN2CODE_UNROLL
  for (int i = 0; i < R * V; ++i) sums[i / V][i % V] = start[i % V];
  const Item* a[R];
  NN2CODE_UNROLL
  for (int r = 0; r < R; ++r) a[r] = rows[r];
  const int8_t* w = strip.data;
  constexpr bool kIsPacked = NN2CODE_DOT_PRODUCT && sizeof(Item) == 1;
  const int64_t step = !kIsPacked ? V * kBytes : V > 1 ? 64 : strip.step;
  const int64_t across = kIsPacked && kLanes == 16 ? strip.across : kBytes;
  const int32_t *place = strip.places, *end = place + strip.steps * (4 / kPlaceItems);
#if defined(NN2CODE_ARM_TILES) && NN2CODE_DOT_PRODUCT
  do {
    const int32_t* end_of_run = place + strip.run_items / 4;
    if (const int64_t whole = step ? strip.run_items & ~15 : 0) {
      const void* ends[R];
      NN2CODE_UNROLL
      for (int r = 0; r < R; ++r) ends[r] = a[r] + *place + whole;
      arm::Accumulator<arm::FourBytes, R, V>::run(sums, ends, -whole, w);
      w += whole / 4 * step, place += whole / 4;
    }
    for (; place < end_of_run; ++place, w += step) multiply_step(a, *place, w, across, sums);
  } while (place < end);
#else
  do {
    if (NN2CODE_DOT_PRODUCT && (V == kProductVectors || !kIsPacked) && R > 3) prefetch(strip.ahead += strip.advance);
    const int64_t k = *place;
    multiply_step(a, k, w, across, sums), w += step;
    if (sizeof(Item) * kPlaceItems == 8) multiply_step(a, k + 2, w, across, sums), w += step;
  } while (++place < end);
#endif
}

template <int R, int V, class Item>
NN2CODE_INLINE void multiply_tile(const Item* const* rows, Strip& strip, const Ints (&start)[V], int32_t* out) {
  Ints sums[R][V];
  multiply_tile(rows, strip, start, sums);
  NN2CODE_UNROLL
  for (int i = 0; i < R * V; ++i) store(out + i * kLanes, sums[i / V][i % V]);
}

// A dot product takes several cycles, so one vector of columns needs more rows to keep the units busy. Winograd's two
// have room for as many in AVX-512's registers.
template <int V, class Item>
constexpr int kRowsOfTile = NN2CODE_DOT_PRODUCT && (V == 1 || (sizeof(Item) == 2 && kLanes == 16)) ? 8
                            : sizeof(Item) == 1                                                    ? kByteRows
                                                                                                   : kProductRows;

template <int V, class Item>
NN2CODE_NOINLINE void multiply_rows(const Item* const* rows, int64_t count, Strip& weights, const Ints (&start)[V],
                                    int32_t* out) {
  constexpr int R = kRowsOfTile<V, Item>;
  Strip strip = weights;  // the sums written might alias it
  for (; count >= R; count -= R, rows += R, out += R * V * kLanes) multiply_tile<R>(rows, strip, start, out);
  if (NN2CODE_DOT_PRODUCT) weights.ahead = strip.ahead;
  for (; R > 4 && count >= 3; count -= 3, rows += 3, out += 3 * V * kLanes) multiply_tile<3>(rows, strip, start, out);
  if (NN2CODE_DOT_PRODUCT && count == 2) return multiply_tile<2>(rows, strip, start, out);
  for (; count > 0; --count, ++rows, out += V * kLanes) multiply_tile<1>(rows, strip, start, out);
}

// One vector of columns would load a row's items for each product. So it takes two steps at once, into two sums: one
// has each lane's own column, and the other its neighbour's.
template <class Vector>
NN2CODE_INLINE void cross_steps(const Strip packed, int8_t* to) {
  for (int64_t k = 0; k < packed.steps; k += 2, to += 2 * kBytes) {
    const Vector first = load_bytes(packed.data + k * 64);
    const Vector second = k + 1 < packed.steps ? load_bytes(packed.data + (k + 1) * 64) : bytes(0);
    store(to, even_and_odd(first, second)), store(to + kBytes, swapped(even_and_odd(second, first)));
  }
}

template <int R, class Item>
NN2CODE_INLINE void multiply_crossed(const Item* const* rows, const Strip& strip, Ints start, Ints (&sums)[R][1]) {
  Ints others[R];
  const Item* a[R];
  NN2CODE_UNROLL
  for (int r = 0; r < R; ++r) sums[r][0] = start, others[r] = ints(0), a[r] = rows[r];
  const int8_t* w = strip.data;
  int64_t step = 0;
  do {
    const Bytes own = load_bytes(w + step * kBytes), other = load_bytes(w + (step + 1) * kBytes);
    const int64_t k = strip.places[step];
    NN2CODE_UNROLL
    for (int r = 0; r < R; ++r) {
      const auto x = splat_two_steps(a[r] + k);
      sums[r][0] = dot(sums[r][0], x, own), others[r] = dot(others[r], x, other);
    }
  } while ((step += 2) < strip.steps);
  NN2CODE_UNROLL
  for (int r = 0; r < R; ++r) sums[r][0] = sums[r][0] + swapped(others[r]);
}

// Like `multiply_rows`, for the whole tiles among the first `end` rows, which are rescaled while their sums are in
// registers. Gives how many rows that was. `row_sums` is null unless the weights have zero points.
template <Rule Rounding, int V, class Item, class Result>
NN2CODE_NOINLINE int64_t finish_tiles(const Item* const* rows, int64_t end, const Strip& weights,
                                      const Ints (&start)[V], const int32_t* row_sums, const Ints (&zeros)[V],
                                      const Finisher<V>& f, Result* y) {
  constexpr int R = kRowsOfTile<V, Item>;
  Strip strip = weights;
  const int64_t pitch = f.pitch;
  [[maybe_unused]] const int columns = f.columns;
  int64_t row = 0;
  for (; row + R <= end; row += R) {
    Ints sums[R][V];
    if constexpr (V == 1) {
      multiply_crossed(rows + row, strip, start[0], sums);
    } else {
      multiply_tile(rows + row, strip, start, sums);
    }
    // GCC would otherwise keep a second copy of each sum all through the product.
    NN2CODE_UNROLL
    for (int i = 0; i < R * V; ++i) sums[i / V][i % V] = pinned(sums[i / V][i % V].v);
    if (kMayHaveZeroPoints && row_sums) {
      NN2CODE_UNROLL
      for (int i = 0; i < R * V; ++i)
        sums[i / V][i % V] = sums[i / V][i % V] - ints(row_sums[row + i / V]) * zeros[i % V];
    }
    if constexpr (Rounding == Rule::none) {
      NN2CODE_UNROLL
      for (int i = 0; i < R * V; ++i) store(y + i / V * pitch + i % V * kLanes, sums[i / V][i % V]);
      y += R * pitch;
    } else {
      constexpr int kRows = 4 / V;
      NN2CODE_UNROLL
      for (int r = 0; r < R; r += kRows, y += kRows * pitch) {
        Ints group[4];
        NN2CODE_UNROLL
        for (int i = 0; i < 4; ++i) group[i] = sums[r + i / V][i % V];
        // Beside a full tile, an estimate and its exact fallback have no registers.
        store_rows<V>(y, pitch, rescaled<V, Rounding, (V < 4)>(group, f.twice, f.multipliers, f.narrowing), kRows,
                      columns);
      }
    }
  }
  return row;
}

template <bool HasZeroPoints, int V>
NN2CODE_INLINE void widen_strip(const Strip strip, const Ints (&zeros)[V], int8_t* to) {
  Pairs zero[V];
  NN2CODE_UNROLL
  for (int v = 0; v < V; ++v) zero[v] = pair_up(zeros[v], zeros[v]);
  for (const int8_t *from = strip.data, *end = from + strip.steps * 64; from < end; from += 64, to += 2 * V * kBytes) {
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

// A row or two read each weight too seldom to gain by storing it widened.
template <int R, int V>
NN2CODE_INLINE void multiply_packed(const int16_t* const* rows, const Strip strip, const Ints (&start)[V],
                                    int32_t* out) {
  Ints sums[R][V];
  NN2CODE_UNROLL
  for (int i = 0; i < R * V; ++i) sums[i / V][i % V] = start[i % V];
  const int16_t* const a[] = {rows[0], rows[R - 1]};
  for (int64_t k = 0; k < 4 * strip.steps; k += 4) {
    const int8_t* from = strip.data + 16 * k;
    prefetch(reinterpret_cast<uintptr_t>(from) + kWeightsAhead);
    NN2CODE_UNROLL
    for (int v = 0; v < V; ++v) {
      Pairs first, second;
      split_fours(from + v * strip.across, first, second);
      NN2CODE_UNROLL
      for (int r = 0; r < R; ++r)
        sums[r][v] = dot(dot(sums[r][v], splat_items(a[r] + k), first), splat_items(a[r] + k + 2), second);
    }
  }
  NN2CODE_UNROLL
  for (int i = 0; i < R * V; ++i) store(out + i * kLanes, sums[i / V][i % V]);
}

// Where a pair of weights could saturate, its step keeps the first of each pair, and an extra step takes the second.
template <int V, class Vector>
NN2CODE_INLINE Strip split_strip(const Strip packed, int32_t* places, int8_t* to) {
  int8_t* spare = to + packed.steps * V * kBytes;
  Strip split = {to, 0, 0, packed.steps, places};
  for (int64_t k = 0; k < packed.steps; ++k, to += V * kBytes) {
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
    places[split.steps] = places[k];
    split.steps += is_split, spare += is_split * V * kBytes;
  }
  return split;
}

// Memory of one thread, which `direct` measures.
struct Scratch {
  int32_t *sums, *row_sums, *places;
  int32_t zero;     // of the items
  int64_t advance;  // see `Strip`
  int8_t* weights;
  const int8_t* paired_rows;  // for i8mm, or null
};

template <int V, class Item>
NN2CODE_NOINLINE void run_strip(const IntegerProduct& p, const ProductBlock& block, const Rows<Item>& rows,
                                int64_t column, const Scratch& scratch) {
  const int64_t depth_steps = p.depth_steps(), padded = p.padded_columns();
  const int8_t* packed = block.weights + column / 16 * depth_steps * 64 + column % 16 * 4;
  const int32_t* column_sums = reinterpret_cast<const int32_t*>(block.weights + padded * depth_steps * 4);
  const int8_t* zero_points = block.weights + padded * (depth_steps + 1) * 4;
  Finisher<V> finisher;
  Ints start[V], zeros[V];
  prepare(finisher, p.rescale, block.group * padded + column, p.y, p.columns - column, start);
  NN2CODE_UNROLL
  for (int v = 0; v < V; ++v) {
    start[v] = start[v] - ints(scratch.zero) * load(column_sums + column + v * kLanes);
    zeros[v] = load(zero_points + column + v * kLanes);
  }
  Strip strip = {packed, 64, kLanes == 16 ? depth_steps * 64 : kBytes, depth_steps, scratch.places, rows.run_items};
  if constexpr (sizeof(Item) == 2) {
    constexpr int kFewRows = V == kProductVectors && kLanes >= 8 ? 2 : 1;
    if (block.rows <= kFewRows && rows.runs == 1 && !p.has_zero_points) {
      block.rows == 1 ? multiply_packed<1>(rows.starts, strip, start, scratch.sums)
                      : multiply_packed<kFewRows>(rows.starts, strip, start, scratch.sums);
      return finish(finisher, scratch.sums, block.rows, p.y.data, block.output + block.first_row * p.y.pitch + column);
    }
    kMayHaveZeroPoints&& p.has_zero_points ? widen_strip<true>(strip, zeros, scratch.weights)
                                           : widen_strip<false>(strip, zeros, scratch.weights);
    strip.data = scratch.weights;
  } else if constexpr (!NN2CODE_DOT_PRODUCT) {
    strip = split_strip<V, Bytes>(strip, scratch.places, scratch.weights);
  } else {
    strip.ahead = reinterpret_cast<uintptr_t>(packed) + V * kBytes * depth_steps;
    strip.advance = scratch.advance;
  }
  int64_t row = 0;
  if constexpr (kFinishesInRegisters) {
    const int64_t at = block.output + block.first_row * p.y.pitch + column;
    const int32_t* row_sums = p.has_zero_points ? scratch.row_sums : nullptr;
    [[maybe_unused]] const auto finish_all = [&](auto rule, auto* y) {
      Strip own = strip;
      if constexpr (V == 1) {
        // Only joined rows may be read a step beyond their end.
        if (block.rows < kFinishedRows || (rows.run_items % 8 && !p.joins_runs())) return;
        cross_steps<decltype(splat_items(rows.starts[0]))>(strip, scratch.weights), own.data = scratch.weights;
      }
      row = finish_tiles<decltype(rule)::value>(rows.starts, block.rows, own, start, row_sums, zeros, finisher, y + at);
    };
    with_rule(p.rescale.rounding, [&](auto rule) {
      // `once` is the rule of fully connected layers, which are mostly deep.
      if constexpr (decltype(rule)::value != Rule::once) finish_all(rule, p.y.as<uint8_t>());
    });
#ifndef NN2CODE_WITHOUT_NONE
    if (p.rescale.rounding == Rule::none && finisher.columns == V * kLanes)
      finish_all(std::integral_constant<Rule, Rule::none>(), p.y.as<int32_t>());
#endif
  }
  for (; row < block.rows; row += kFinishedRows) {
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
    multiply_rows(rows.starts + row + done, count - done, strip, start, scratch.sums + done * V * kLanes);
    for (int64_t r = 0; sizeof(Item) == 1 && kMayHaveZeroPoints && p.has_zero_points && r < count; ++r) {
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
  Strip strip = {ones, 0, 0, p.depth_steps(), scratch.places, rows.run_items};
  for (int64_t row = 0; row < count; row += kFinishedRows) {
    const int64_t some = least(kFinishedRows, count - row);
    multiply_rows(rows.starts + row, some, strip, nothing, scratch.sums);
    for (int64_t r = 0; r < some; ++r) scratch.row_sums[row + r] = scratch.sums[r * kLanes];
  }
}

template <class Item>
void run_block(const IntegerProduct& p, const ProductBlock& block, char* own) {
  Scratch scratch = {};
  scratch.sums = reinterpret_cast<int32_t*>(own);
  scratch.row_sums = scratch.sums + kFinishedRows * kWidestStrip;
  const Item** starts = reinterpret_cast<const Item**>(scratch.row_sums + kMostBlockRows);
  scratch.places = scratch.row_sums + 3 * kMostBlockRows;
  scratch.weights = reinterpret_cast<int8_t*>(scratch.places) + p.places_bytes();
  scratch.advance = least(ceil_div(kProductVectors * kBytes * kByteRows, block.rows), kCacheLine);
  const bool copies_weights = !NN2CODE_DOT_PRODUCT || p.uses_i8mm;
  Item* items =
      reinterpret_cast<Item*>(scratch.weights + p.strip_bytes(copies_weights ? kProductVectors * kLanes : 16));
  Rows<Item> rows = {};
  with_input_type(p.is_signed, [&](auto byte) {
    rows = lay_out_rows<Item, decltype(byte)>(p, block, starts, items);
    scratch.zero = p.zero + kItemOffset<Item, decltype(byte)>;
  });
  write_places(rows, scratch.places);
  if constexpr (sizeof(Item) == 1 && kMayHaveZeroPoints) {
    if (p.has_zero_points) sum_rows(p, rows, block.rows, scratch);
  }
#if defined(NN2CODE_ARM_TILES) && NN2CODE_DOT_PRODUCT
  if (p.uses_i8mm && block.rows >= kFewestPairedRows) {
    scratch.paired_rows = items + p.block_items(block.rows);
    pair_rows(starts, block.rows, p.depth_steps(), items + p.block_items(block.rows));
  }
#endif
  constexpr int kStrip = kProductVectors * kLanes;
  const int64_t strips = (block.end_column - block.first_column) / kStrip;
  for (int64_t i = 0; i < strips; ++i) {
    const int64_t column = block.first_column + (p.runs_backwards ? strips - 1 - i : i) * kStrip;
    run_strip<kProductVectors>(p, block, rows, column, scratch);
  }
  for (int64_t column = block.first_column + strips * kStrip; column < block.end_column;) {
    const int64_t vectors = (block.end_column - column + kLanes - 1) / kLanes;
    const int width = vectors >= kProductVectors ? kProductVectors : vectors >= 2 ? 2 : 1;
    (width == 1   ? run_strip<1, Item>
     : width == 2 ? run_strip<2, Item>
                  : run_strip<kProductVectors, Item>)(p, block, rows, column, scratch);
    column += width * kLanes;
  }
}
