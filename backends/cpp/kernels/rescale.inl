// Writes blocks of sums to a layer's result. A block has rows of `V` vectors, and is read in whole groups of four.

template <int V>
struct Finisher {
  Twice twice[V];
  Narrowing narrowing;
  const Rescale* rescale;
  const int32_t* multipliers;
  int64_t pitch;
  int columns;
};

// `channel` counts in the table. Gives the biases too.
template <int V>
NN2CODE_NOINLINE void prepare(Finisher<V>& f, const Rescale& rescale, int64_t channel, const Tensor& y, int64_t columns,
                              Ints (&bias)[V]) {
  f.rescale = &rescale, f.pitch = y.pitch, f.columns = static_cast<int>(least(columns, V * kLanes));
  f.narrowing = prepare_narrowing(rescale.bounds, y.dtype == int8);
  const bool has_table = rescale.rounding != Rule::none;
  f.multipliers =
      has_table ? rescale.table + rescale.stride + (rescale.rounding == Rule::once ? 2 : 1) * channel : nullptr;
  for (int v = 0; v < V; ++v) {
    bias[v] = has_table ? load(rescale.table + channel + v * kLanes) : ints(0);
    if (rescale.rounding == Rule::twice || rescale.rounding == Rule::twice_positive) {
      f.twice[v] = prepare_twice(load(f.multipliers + v * kLanes), load(f.multipliers + rescale.stride + v * kLanes));
    }
  }
}

template <int V, int Row = 0>
NN2CODE_INLINE void store_rows(uint8_t* y, int64_t pitch, Bytes x, int64_t rows, int columns) {
  if (NN2CODE_LIKELY(columns == V * kLanes)) {
    store_part<4 / V, Row>(y, x);
  } else {
    store_part<4 / V, Row>(y, x, columns);
  }
  if constexpr (Row + 1 < 4 / V) {
    if (Row + 1 < rows) store_rows<V, Row + 1>(y + pitch, pitch, x, rows, columns);
  }
}

template <int V, Rule R, bool MayEstimate = true>
NN2CODE_INLINE Bytes rescaled(const Ints (&sums)[4], const Twice (&twice)[V], const int32_t* multipliers,
                              const Narrowing& narrowing) {
  Ints steps[4];
  const auto narrowed = [&]() NN2CODE_INLINE_LAMBDA {
    return R == Rule::twice_positive ? narrow_positive(steps, narrowing.range, narrowing.origin)
                                     : to_bytes(steps, narrowing);
  };
  // WebAssembly has no quick way to the exact result. Elsewhere, estimates are only worth their code for signed sums.
  if constexpr (kIsa == Isa::simd128 ? R == Rule::twice || R == Rule::twice_positive
                                     : R == Rule::twice && MayEstimate) {
    Ints sureness = ints(-1);
    NN2CODE_UNROLL
    for (int i = 0; i < 4; ++i) steps[i] = estimate<R == Rule::twice>(sums[i], twice[i % V], sureness);
    if (NN2CODE_LIKELY(is_sure(sureness))) return narrowed();
  }
  NN2CODE_UNROLL
  for (int i = 0; i < 4; ++i) {
    const Ints x = sums[i];
    if constexpr (R == Rule::once) {
      steps[i] = scale(x, reinterpret_cast<const double*>(multipliers) + i % V * kLanes);
    } else if constexpr (R == Rule::even) {
      steps[i] = nearest_step(to_floats(x) * load(reinterpret_cast<const float*>(multipliers) + i % V * kLanes));
    } else {
      steps[i] = scale<R == Rule::twice>(x, twice[i % V]);
    }
  }
  return narrowed();
}

template <int V, Rule R, bool MayEstimate = true>
NN2CODE_INLINE Bytes rescaled(const int32_t* sums, const Twice (&twice)[V], const int32_t* multipliers,
                              const Narrowing& narrowing) {
  const Ints group[4] = {load(sums), load(sums + kLanes), load(sums + 2 * kLanes), load(sums + 3 * kLanes)};
  return rescaled<V, R, MayEstimate>(group, twice, multipliers, narrowing);
}

template <int V, Rule R>
void finish_bytes(const Finisher<V>& f, const int32_t* sums, int64_t rows, uint8_t* y) {
  const Finisher<V> own = f;  // the bytes written might alias `f`
  const Narrowing narrowing = f.narrowing;
  constexpr int kRows = 4 / V;
  if (own.columns == V * kLanes) {
    for (; rows >= kRows; rows -= kRows, sums += kBytes, y += kRows * own.pitch) {
      store_rows<V>(y, own.pitch, rescaled<V, R>(sums, own.twice, own.multipliers, narrowing), kRows, V * kLanes);
    }
  }
  for (; rows > 0; rows -= kRows, sums += kBytes, y += kRows * own.pitch) {
    store_rows<V>(y, own.pitch, rescaled<V, R, false>(sums, own.twice, own.multipliers, narrowing), rows, own.columns);
  }
}

template <int V>
void finish_sums(const Finisher<V>& f, const int32_t* sums, int64_t rows, int32_t* y) {
  for (int64_t r = 0; r < rows; ++r, sums += V * kLanes, y += f.pitch) {
    if (f.columns == V * kLanes) {
      std::memcpy(y, sums, V * kLanes * sizeof *y);
    } else {
      std::memcpy(y, sums, f.columns * sizeof *y);
    }
  }
}

// Calls `work` with the rule as a constant, unless the result is the sums.
template <class Work>
NN2CODE_INLINE void with_rule([[maybe_unused]] Rule rounding, [[maybe_unused]] Work work) {
#ifndef NN2CODE_WITHOUT_TWICE_POSITIVE
  if (rounding == Rule::twice_positive) work(std::integral_constant<Rule, Rule::twice_positive>());
#endif
#ifndef NN2CODE_WITHOUT_TWICE
  if (rounding == Rule::twice) work(std::integral_constant<Rule, Rule::twice>());
#endif
#ifndef NN2CODE_WITHOUT_EVEN
  if (rounding == Rule::even) work(std::integral_constant<Rule, Rule::even>());
#endif
#ifndef NN2CODE_WITHOUT_ONCE
  if (rounding == Rule::once) work(std::integral_constant<Rule, Rule::once>());
#endif
}

// `at` is the first element written.
template <int V>
NN2CODE_INLINE void finish(const Finisher<V>& f, const int32_t* sums, int64_t rows, void* y, int64_t at) {
#ifndef NN2CODE_WITHOUT_NONE
  if (f.rescale->rounding == Rule::none) return finish_sums(f, sums, rows, static_cast<int32_t*>(y) + at);
#endif
  with_rule(f.rescale->rounding, [&](auto rule) NN2CODE_INLINE_LAMBDA {
    finish_bytes<V, decltype(rule)::value>(f, sums, rows, static_cast<uint8_t*>(y) + at);
  });
}
