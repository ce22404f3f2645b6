// Functions of vectors, good to a few units in the last place. They pass NaN on and are right at infinity.

template <class... Rest>
NN2CODE_INLINE Vec polynomial(Vec x, float lowest, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return static_cast<void>(x), splat(lowest);
  } else {
    return fma(polynomial(x, rest...), x, splat(lowest));
  }
}

NN2CODE_INLINE Vec zero() { return splat(0.0f); }
NN2CODE_INLINE Vec operator-(Vec x) { return x * splat(-1.0f); }
NN2CODE_INLINE Vec clamp(Vec x, Vec low, Vec high) { return at_most(at_least(x, low), high); }
NN2CODE_INLINE Vec clamp(Vec x, float low, float high) { return clamp(x, splat(low), splat(high)); }

// exp(x - n * log(2)), where n is the whole number that brings the argument nearest to zero.
NN2CODE_INLINE Vec exp_of_rest(Vec x, Vec n) {
  const Vec rest = fma(n, splat(2.12194440e-4f), fma(n, splat(-0.693359375f), x));
  return polynomial(rest, 1.0f, 1.0f, 0.499999934f, 0.166665206f, 0.0416683879f, 0.00836871556f, 0.00138146024f);
}

NN2CODE_INLINE Vec exp(Vec x) {
  x = clamp(x, -105.0f, 89.0f);
  const Vec n = round_small(x * splat(1.44269504f));
  return times_power_of_two(exp_of_rest(x, n), n);
}

// For x <= 0. Results that would be subnormal are 0, which `power_of_two(-127)` is.
NN2CODE_INLINE Vec exp_of_negative(Vec x) {
  x = at_least(x, splat(-88.0f));
  const Vec n = round_small(x * splat(1.44269504f));
  return exp_of_rest(x, n) * power_of_two(n);
}

// For x from -0.5 to 0.5.
NN2CODE_INLINE Vec exp2_of_fraction(Vec x) {
  return polynomial(x, 1.0f, 0.693146978f, 0.240222421f, 0.0555073366f, 0.00967151459f, 0.0013264769f);
}

// 1 + exp(-x). From -88.4 down it is infinite, as `power_of_two(128)` is.
NN2CODE_INLINE Vec sigmoid_divisor(Vec x) {
  x = clamp(x, -88.7f, 87.0f);
  const Vec n = round_small(x * splat(-1.44269504f));
  const Vec rest = fma(n, splat(-2.12194440e-4f), fma(n, splat(0.693359375f), x));
  return fma(polynomial(rest, 1.0f, -0.999999708f, 0.499991496f, -0.166676359f, 0.0418979377f, -0.00829034084f),
             power_of_two(n), splat(1.0f));
}

NN2CODE_INLINE Vec sigmoid(Vec x) { return splat(1.0f) / sigmoid_divisor(x); }

NN2CODE_INLINE Vec tanh(Vec x) {
  const Vec size = abs(x), near = at_most(size, splat(0.3f)), small = exp_of_negative(size * splat(-2.0f));
  const Vec series = near * polynomial(near * near, 1.0f, -1.0f / 3, 2.0f / 15, -17.0f / 315, 62.0f / 2835);
  const Vec y = if_less(size, splat(0.3f), series, (splat(1.0f) - small) / (splat(1.0f) + small));
  return if_less(x, zero(), -y, y);
}

// The chance that a standard normal value exceeds z, for z from 0 to 10: a fit of its logarithm.
NN2CODE_INLINE Vec normal_tail(Vec z) {
  const Vec power = polynomial(z, -1.0f, -1.15110802f, -0.45917585f, -0.0526149907f, 0.00726023478f, -0.000303791971f,
                               -0.00011141464f, 2.26155077e-05f, -1.36114042e-06f);
  const Vec n = round_small(power);
  return power_of_two(n) * exp2_of_fraction(power - n);
}

NN2CODE_INLINE Vec erf(Vec x) {
  const Vec size = abs(x), near = at_most(size, splat(0.5f));
  const Vec series = near * splat(1.12837917f) *
                     polynomial(near * near, 1.0f, -1.0f / 3, 1.0f / 10, -1.0f / 42, 1.0f / 216, -1.0f / 1320);
  const Vec far = fma(normal_tail(at_most(size * splat(1.41421356f), splat(10.0f))), splat(-2.0f), splat(1.0f));
  const Vec y = if_less(size, splat(0.5f), series, far);
  return if_less(x, zero(), -y, y);
}

NN2CODE_INLINE Vec relu(Vec x) { return at_least(x, zero()); }
NN2CODE_INLINE Vec prelu(Vec x, Vec slope) { return if_less(x, zero(), x * slope, x); }
NN2CODE_INLINE Vec silu(Vec x) { return x / sigmoid_divisor(x); }
NN2CODE_INLINE Vec hard_swish(Vec x) { return x * clamp(fma(x, splat(1.0f / 6), splat(0.5f)), 0.0f, 1.0f); }

NN2CODE_INLINE Vec gelu(Vec x) {
  const Vec size = at_most(abs(x), splat(10.0f));
  return relu(x) - size * normal_tail(size);
}

NN2CODE_INLINE Vec gelu_tanh(Vec x) { return x / sigmoid_divisor(x * polynomial(x * x, 1.59576912f, 0.0713548163f)); }

// Calls `f(index, lanes)` for each vector of a row, with a constant `lanes` for the whole ones.
template <class F>
NN2CODE_INLINE void each_vector(int64_t count, F f) {
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) f(i, AllLanes());
  if (i < count) f(i, static_cast<int>(count - i));
}

NN2CODE_INLINE Vec load(const float* p, AllLanes) { return load(p); }
NN2CODE_INLINE void store(float* p, Vec x, AllLanes) { store(p, x); }

// `x` in the first lanes, and `other` in the rest.
NN2CODE_INLINE Vec first_or(Vec x, AllLanes, float) { return x; }
NN2CODE_INLINE Vec first_or(Vec x, int lanes, float other) {
  return if_less(load(kLaneNumbers), splat(static_cast<float>(lanes)), x, splat(other));
}

// Several vectors at a time, since the steps of one wait on each other. `out` may be `x`.
template <Vec (*F)(Vec)>
NN2CODE_INLINE void map_row(const float* x, int64_t count, float* out) {
  int64_t i = 0;
  for (; i + 3 * kLanes <= count; i += 3 * kLanes) {
    const Vec a = F(load(x + i)), b = F(load(x + i + kLanes)), c = F(load(x + i + 2 * kLanes));
    store(out + i, a), store(out + i + kLanes, b), store(out + i + 2 * kLanes, c);
  }
  each_vector(count - i, [&](int64_t j, auto lanes)
                             NN2CODE_INLINE_LAMBDA { store(out + i + j, F(load(x + i + j, lanes)), lanes); });
}
