// The sweeps of generated reductions. Each calls `body(row, index, lanes)` for every vector of `rows` rows.
// Sums are taken in pieces, so that rounding errors grow slowly along a long axis.

template <Fold F>
NN2CODE_INLINE Vec fold(Vec a, Vec b) {
  return F == Fold::add ? a + b : F == Fold::mul ? a * b : F == Fold::min ? min(a, b) : max(a, b);
}
template <Fold F, class T>
NN2CODE_INLINE Pack<T> fold(const Pack<T>& a, const Pack<T>& b) {
  return each<scalar::fold<F, T>>(a, b);
}

// `Count` is a power of two.
template <Fold F, int Count, class T>
NN2CODE_INLINE T fold_halves(const T* x) {
  if constexpr (Count == 1) {
    return *x;
  } else {
    T halves[Count / 2];
    for (int k = 0; k < Count / 2; ++k) halves[k] = scalar::fold<F, T>(x[k], x[k + Count / 2]);
    return fold_halves<F, Count / 2>(halves);
  }
}

template <Fold F, class T>
NN2CODE_INLINE T fold_lanes(const Pack<T>& x) {
  return fold_halves<F, kLanes>(x.lane);
}
template <Fold F>
NN2CODE_INLINE float fold_lanes(Vec x) {
  if (F == Fold::add) return sum_of_lanes(x);
  if (F == Fold::mul) return fold_lanes<F>(as_pack(x));
  if (!all_less(at_most(x, zero()), one())) return NAN;
  return F == Fold::max ? max_of_lanes(x) : -max_of_lanes(-x);
}

template <class T, class Lanes>
NN2CODE_INLINE Pack<T> first_or(Pack<T> x, Lanes lanes, T other) {
  for (int k = count_of(lanes); k < kLanes; ++k) x.lane[k] = other;
  return x;
}

// The vectors lie along a reduced axis, and all rows become one number.
template <Fold F, class T, class Body>
NN2CODE_INLINE T reduce_rows(int64_t rows, int64_t length, Body body) {
  constexpr int64_t kPiece = 1024;
  constexpr T kStart = kStartOf<F, T>;
  using Total = TotalOf<F, T>;
  Total total = kStart;
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t first = 0; first < length; first += kPiece) {
      // Four running results take turns, since each must wait for its last step.
      VectorOf<T> a = repeated(kStart), b = a, c = a, d = a;
      each_vector(least(length - first, kPiece), [&](int64_t i, auto lanes) NN2CODE_INLINE_LAMBDA {
        const VectorOf<T> next = fold<F>(a, first_or(body(row, first + i, lanes), lanes, kStart));
        a = b, b = c, c = d, d = next;
      });
      total = scalar::fold<F, Total>(total, fold_lanes<F>(fold<F>(fold<F>(a, b), fold<F>(c, d))));
    }
  }
  return static_cast<T>(total);
}

// The same for a `body(row, index)` that gives one element and stores nothing. Compilers find the vectors.
template <Fold F, class T, class Body>
NN2CODE_INLINE T reduce_elements(int64_t rows, int64_t length, Body body) {
  constexpr int kRun = static_cast<int>(least(16 * kLanes / sizeof(T), 4 * kLanes));
  constexpr bool kMayRepeat = F == Fold::min || F == Fold::max;
  const int64_t rest = kMayRepeat && length >= kRun ? length : length - length % kRun;
  T total = kStartOf<F, T>, totals[kRun];
  for (T& each : totals) each = total;
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t i = 0; i < rest; i += kRun) {
      const int64_t first = least(i, rest - kRun);
      NN2CODE_INDEPENDENT
      for (int k = 0; k < kRun; ++k) totals[k] = scalar::fold<F, T>(totals[k], body(row, first + k));
    }
    for (int64_t i = rest; i < length; ++i) total = scalar::fold<F, T>(total, body(row, i));
  }
  return rest ? scalar::fold<F, T>(total, fold_halves<F, kRun>(totals)) : total;
}

// The vectors lie along an axis that stays, and each of `width` columns becomes one number.
template <Fold F, class T, size_t Room, class Body>
NN2CODE_INLINE void reduce_columns(T (&totals)[Room], int64_t rows, int64_t width, Body body) {
  constexpr int64_t kPiece = 256, kWays = Room <= 32 ? 4 : 1;
  T pieces[kWays][Room];
  for (int64_t first = 0; first == 0 || first < rows; first += kPiece) {
    for (auto& piece : pieces) {
      for (int64_t i = 0; i < width; i += kLanes) store(piece + i, repeated(kStartOf<F, T>));
    }
    for (int64_t row = first; row < least(first + kPiece, rows); ++row) {
      T* piece = pieces[row & (kWays - 1)];
      each_vector(width, [&](int64_t i, auto lanes) NN2CODE_INLINE_LAMBDA {
        store(piece + i, fold<F>(load_vector(piece + i), body(row, i, lanes)));
      });
    }
    for (int64_t i = 0; i < width; i += kLanes) {
      VectorOf<T> total = first ? load_vector(totals + i) : repeated(kStartOf<F, T>);
      for (const auto& piece : pieces) total = fold<F>(total, load_vector(piece + i));
      store(totals + i, total);
    }
  }
}

// How many of a gather's first indices are sure to address an axis of this size.
NN2CODE_INLINE int64_t count_valid_indices(const Tensor& indices, int64_t size) {
  constexpr int kRun = 128;
  int64_t first = 0;
  for (const int64_t count = indices.size(); first + kRun <= count; first += kRun) {
    uint64_t signs = 0;
    for (int k = 0; k < kRun; ++k) {
      const uint64_t index = indices.as<uint64_t>()[first + k];
      signs |= (index + size) | (size - 1 - index);
    }
    if (signs >> 63) break;
  }
  return first;
}
