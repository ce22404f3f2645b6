// Vectors of any element type, for generated loops. Floats are a `Vec`. The others are a small array, and compilers
// turn the loops over it into vector instructions where they exist.

template <class T>
struct Pack {
  T lane[kLanes];
};
template <class T>
using VectorOf = std::conditional_t<std::is_same_v<T, float>, Vec, Pack<T>>;

NN2CODE_INLINE int count_of(AllLanes) { return kLanes; }
NN2CODE_INLINE int count_of(int lanes) { return lanes; }

NN2CODE_INLINE Vec as_vector(const Pack<float>& x) { return load(x.lane); }
template <class T>
NN2CODE_INLINE Pack<T> as_vector(const Pack<T>& x) {
  return x;
}
NN2CODE_INLINE Pack<float> as_pack(Vec x) {
  Pack<float> y;
  store(y.lane, x);
  return y;
}
template <class T>
NN2CODE_INLINE Pack<T> as_pack(const Pack<T>& x) {
  return x;
}

// `element(k)` in each of the first lanes, and zero in the rest.
template <class T, class Lanes, class Element>
NN2CODE_INLINE VectorOf<T> gather(Lanes lanes, Element element) {
  Pack<T> y = {};
  if constexpr (std::is_same_v<Lanes, AllLanes>) {
    NN2CODE_UNROLL
    for (int k = 0; k < kLanes; ++k) y.lane[k] = element(k);
  } else {
    for (int k = 0; k < lanes; ++k) y.lane[k] = element(k);
  }
  return as_vector(y);
}

template <class T>
NN2CODE_INLINE VectorOf<T> repeated(T x) {
  if constexpr (std::is_same_v<T, float>) {
    return splat(x);
  } else {
    return gather<T>(AllLanes(), [x](int) { return x; });
  }
}

// `first`, `first + step` and so on.
template <class T>
NN2CODE_INLINE VectorOf<T> ramp(int64_t first, int64_t step) {
  if constexpr (std::is_same_v<T, float>) {
    return fma(load(kLaneNumbers), splat(static_cast<float>(step)), splat(static_cast<float>(first)));
  } else {
    return gather<T>(AllLanes(), [=](int k) { return first + k * step; });
  }
}

template <class T, class Lanes = AllLanes>
NN2CODE_INLINE VectorOf<T> load_vector(const T* p, Lanes lanes = {}) {
  if constexpr (std::is_same_v<T, float>) {
    return load(p, lanes);
  } else if constexpr (std::is_same_v<Lanes, AllLanes> && sizeof(Pack<T>) <= 16) {  // GCC copies more in halves
    Pack<T> y;
    std::memcpy(&y, p, sizeof y);
    return y;
  } else {
    return gather<T>(lanes, [p](int k) { return p[k]; });
  }
}

template <class T, class Lanes = AllLanes>
NN2CODE_INLINE void store(T* p, const Pack<T>& x, Lanes lanes = {}) {
  if constexpr (std::is_same_v<Lanes, AllLanes> && sizeof x > 16) {
    NN2CODE_UNROLL
    for (int k = 0; k < kLanes; ++k) p[k] = x.lane[k];
  } else {
    std::memcpy(p, &x, count_of(lanes) * sizeof(T));
  }
}

// A whole vector of 16-bit floats needs no `Pack` on its way to or from memory.
template <class T, class Lanes = AllLanes>
NN2CODE_INLINE Vec load_halves(const T* p, Lanes lanes = {}) {
  if constexpr (std::is_same_v<Lanes, AllLanes>) {
    return load(p);
  } else {
    return load(load_vector(p, lanes).lane);
  }
}
template <class Lanes = AllLanes>
NN2CODE_INLINE void store_halves(Float16* p, Vec x, Lanes lanes = {}) {
  if constexpr (std::is_same_v<Lanes, AllLanes>) {
    store(p, x);
  } else {
    Pack<Float16> y;
    store(y.lane, x), store(p, y, lanes);
  }
}

template <class T, class Lanes = AllLanes>
NN2CODE_INLINE VectorOf<T> load_strided(const T* p, int64_t stride, Lanes lanes = {}) {
  if (stride == 1) return load_vector(p, lanes);
  if (stride == 0) return repeated(*p);
  return gather<T>(lanes, [=](int k) { return p[k * stride]; });
}

template <class T, class Lanes = AllLanes>
NN2CODE_INLINE void store_strided(T* p, int64_t stride, const VectorOf<T>& x, Lanes lanes = {}) {
  const Pack<T> all = as_pack(x);
  for (int k = 0; k < count_of(lanes); ++k) p[k * stride] = all.lane[k];
}

// Calls `f(index)` for elements that do not depend on each other. Compilers vectorise runs of a known length.
template <class F>
NN2CODE_INLINE void each_element(int64_t count, F f) {
  constexpr int kRun = 4 * kLanes, kShortRun = 16;
  // GCC warns of an empty loop that starts where another one ended.
  const int64_t middle = count - count % kRun, rest = count - count % kShortRun;
  for (int64_t i = 0; i < middle; i += kRun) {
    NN2CODE_INDEPENDENT
    for (int k = 0; k < kRun; ++k) f(i + k);
  }
  for (int64_t i = middle; kRun > kShortRun && i < rest; i += kShortRun) {
    NN2CODE_INDEPENDENT
    for (int k = 0; k < kShortRun; ++k) f(i + k);
  }
  for (int64_t i = rest; i < count; ++i) f(i);
}

// A function of kernels/scalar.h in every lane.
template <auto F, class... T>
NN2CODE_INLINE auto each(const Pack<T>&... operands) {
  Pack<decltype(F(operands.lane[0]...))> y;
  NN2CODE_UNROLL
  for (int k = 0; k < kLanes; ++k) y.lane[k] = F(operands.lane[k]...);
  return as_vector(y);
}

template <class T>
NN2CODE_INLINE Pack<T> low_bytes(Ints x) {
  Pack<T> y;
  store_low_bytes(reinterpret_cast<uint8_t*>(y.lane), x);
  return y;
}

template <class To, class From>
NN2CODE_INLINE VectorOf<To> cast(const Pack<From>& x) {
  if constexpr (std::is_same_v<To, float> && scalar::is_half<From>) {
    return load(x.lane);
  } else if constexpr (std::is_same_v<To, float> && std::is_same_v<From, bool>) {
    return to_floats(load(reinterpret_cast<const uint8_t*>(x.lane)));
  } else if constexpr (std::is_same_v<To, float> && (sizeof(From) == 1 || std::is_same_v<From, int32_t>)) {
    return to_floats(load(x.lane));
  } else {
    return each<scalar::cast<To, From>>(x);
  }
}

// Tests give vectors of 0 and 1 first.
NN2CODE_INLINE Pack<bool> truth(Vec ones) { return low_bytes<bool>(truncated(ones)); }
NN2CODE_INLINE Pack<bool> less(Vec a, Vec b) { return truth(if_less(a, b, one(), zero())); }
NN2CODE_INLINE Pack<bool> greater(Vec a, Vec b) { return less(b, a); }
NN2CODE_INLINE Pack<bool> equal(Vec a, Vec b) { return truth(if_equal(a, b, one(), zero())); }
NN2CODE_INLINE Pack<bool> not_equal(Vec a, Vec b) { return truth(if_equal(a, b, zero(), one())); }
NN2CODE_INLINE Pack<bool> less_equal(Vec a, Vec b) {
  return truth(if_less(a, b, one(), if_equal(a, b, one(), zero())));
}
NN2CODE_INLINE Pack<bool> greater_equal(Vec a, Vec b) { return less_equal(b, a); }
NN2CODE_INLINE Pack<bool> is_nan(Vec x) { return not_equal(x, x); }
NN2CODE_INLINE Pack<bool> is_inf(Vec x) { return equal(abs(x), splat(INFINITY)); }
NN2CODE_INLINE Vec where(const Pack<bool>& chosen, Vec a, Vec b) { return if_less(zero(), cast<float>(chosen), a, b); }

// To a type of one byte, for what was just clamped to small numbers. Processors turn a NaN into a low byte of 0.
template <class To>
NN2CODE_INLINE Pack<To> cast_clamped(Vec x) {
  return low_bytes<To>(truncated(kIsa == Isa::portable || kIsa == Isa::simd128 ? if_equal(x, x, x, zero()) : x));
}

template <class To>
NN2CODE_NOINLINE void cast_one_by_one(Vec x, To* y) {
  const Pack<float> all = as_pack(x);
  for (int k = 0; k < kLanes; ++k) y[k] = scalar::cast<To>(all.lane[k]);
}

template <class To>
NN2CODE_INLINE Pack<To> cast(Vec x) {
  if constexpr (std::is_same_v<To, bool>) {
    return not_equal(x, zero());
  } else if constexpr (std::is_same_v<To, Float16>) {
    Pack<To> y;
    store(y.lane, x);
    return y;
  } else if constexpr (std::is_integral_v<To>) {
    if (!all_less(abs(x), splat(0x1p31f))) {
      Pack<To> y;
      cast_one_by_one(x, y.lane);
      return y;
    }
    if constexpr (sizeof(To) == 1) {
      return low_bytes<To>(truncated(x));
    } else {
      Pack<int32_t> words;
      store(words.lane, truncated(x));
      return each<scalar::cast<To, int32_t>>(words);
    }
  } else {
    return each<scalar::cast<To, float>>(as_pack(x));
  }
}
