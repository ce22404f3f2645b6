// The float functions that math.inl lacks, named as in kernels/scalar.h. They are good to a few units in the last
// place, and right at zero, infinity and NaN. Where float32 has too few bits, a plain loop works on doubles, which
// compilers turn into vectors.

using NN2CODE_NAMESPACE::floor_div;
using NN2CODE_NAMESPACE::round_away;
using NN2CODE_NAMESPACE::unfused;

// For the rare vector that a fast way does not cover.
template <class F>
NN2CODE_NOINLINE Vec one_by_one(Vec a, Vec b, F f) {
  float x[kLanes], y[kLanes];
  store(x, a), store(y, b);
  for (int i = 0; i < kLanes; ++i) x[i] = f(x[i], y[i]);
  return load(x);
}

NN2CODE_INLINE Vec one() { return splat(1.0f); }
// `x` with its sign flipped where `sign` is negative.
NN2CODE_INLINE Vec signed_as(Vec x, Ints sign) { return from_bits(bits_of(x) + ((sign >> ints(31)) << ints(31))); }
NN2CODE_INLINE Vec signed_as(Vec x, Vec sign) { return signed_as(x, bits_of(sign)); }

// Unlike `at_least` and `at_most`, these pass on a NaN from either side.
NN2CODE_INLINE Vec max(Vec a, Vec b) { return if_equal(a, a, at_least(b, a), a); }
NN2CODE_INLINE Vec min(Vec a, Vec b) { return if_equal(a, a, at_most(b, a), a); }
NN2CODE_INLINE Vec sign(Vec x) { return if_less(zero(), x, one(), if_less(x, zero(), splat(-1.0f), x)); }
NN2CODE_INLINE Vec rsqrt(Vec x) { return one() / sqrt(x); }

NN2CODE_INLINE Vec floor(Vec x) {
  const Vec near = round(x);
  return if_less(x, near, near - one(), near);
}
NN2CODE_INLINE Vec ceil(Vec x) { return -floor(-x); }
NN2CODE_INLINE Vec trunc(Vec x) { return signed_as(floor(abs(x)), x); }
NN2CODE_INLINE Vec round_away(Vec x) {
  const Vec size = abs(x), whole = floor(size);
  return signed_as(if_less(size - whole, splat(0.5f), whole, whole + one()), x);
}

NN2CODE_INLINE Vec expm1(Vec x) {
  const Vec series = polynomial(x, 1.0f / 2, 1.0f / 6, 1.0f / 24, 1.0f / 120, 1.0f / 720, 1.0f / 5040, 1.0f / 40320);
  return if_less(abs(x), splat(0.5f), fma(x * x, series, x), exp(x) - one());
}

// A positive number as a fraction from sqrt(1/2) to sqrt(2), times a power of two.
struct Binade {
  Vec fraction, power;
};

NN2CODE_INLINE Binade binade_of(Vec x) {
  const Vec normal = splat(0x1p-126f);
  const Ints bits = bits_of(if_less(x, normal, x * splat(0x1p24f), x));
  const Ints power = (bits - bits_of(splat(0.707106781f))) >> ints(23);
  return {from_bits(bits - (power << ints(23))), to_floats(power) - if_less(x, normal, splat(24.0f), zero())};
}

// With s = f / (2 + f), log(1 + f) is 2 * atanh(s), and 2 * s is f - f * s. So the exact f carries most of it.
NN2CODE_INLINE Vec log(Vec x) {
  const Binade parts = binade_of(x);
  const Vec f = parts.fraction - one(), s = f / (f + splat(2.0f)), z = s * s;
  const Vec excess = s * (f - z * polynomial(z, 2.0f / 3, 2.0f / 5, 2.0f / 7, 2.0f / 9));
  const Vec y = fma(parts.power, splat(0.693359375f), f - fma(parts.power, splat(2.12194440e-4f), excess));
  const Vec outside = if_equal(x, zero(), splat(-INFINITY), splat(NAN));
  return if_less(zero(), x, if_less(x, splat(INFINITY), y, x), outside);
}

// What the sum rounds away is added to first order.
NN2CODE_INLINE Vec log1p(Vec x) {
  const Vec sum = x + one(), lost = (x - (sum - one())) / sum;
  return log(sum) + if_equal(lost, lost, lost, zero());
}

NN2CODE_INLINE Vec softplus(Vec x) { return relu(x) + log1p(exp_of_negative(-abs(x))); }

NN2CODE_INLINE Vec pow(Vec x, Vec y) {
  const Vec size = abs(x);
  if (!all_less(size + abs(y), splat(INFINITY)))
    return one_by_one(x, y, [](float a, float b) { return std::pow(a, b); });
  const Binade parts = binade_of(size);
  float fractions[kLanes], powers[kLanes], exponents[kLanes];
  store(fractions, parts.fraction), store(powers, parts.power), store(exponents, clamp(y, -0x1p31f, 0x1p31f));
  for (int i = 0; i < kLanes; ++i) {
    constexpr double kLog2 = 0.6931471805599453, kWhole = 0x1.8p52;
    const double s = (fractions[i] - 1.0) / (fractions[i] + 1.0), z = s * s;
    const double series = 1 + z * (1. / 3 + z * (1. / 5 + z * (1. / 7 + z * (1. / 9 + z * (1. / 11 + z * (1. / 13))))));
    const double power = exponents[i] * (powers[i] + s * series * (2 / kLog2));
    const double whole = (power + kWhole) - kWhole, f = (power - whole) * kLog2;
    const double high = 1. / 120 + f * (1. / 720 + f * (1. / 5040 + f * (1. / 40320 + f * (1. / 362880))));
    fractions[i] = static_cast<float>(1 + f * (1 + f * (1. / 2 + f * (1. / 6 + f * (1. / 24 + f * high)))));
    powers[i] = static_cast<float>(whole);
  }
  const Vec n = clamp(load(powers), -200.0f, 200.0f);
  const Vec of_zero = if_less(y, zero(), splat(INFINITY), if_equal(y, zero(), one(), zero()));
  const Vec result = if_equal(x, zero(), of_zero, times_power_of_two(load(fractions), n));
  const Vec halved = y * splat(0.5f), of_whole = if_equal(round(halved), halved, result, signed_as(result, x));
  return if_equal(round(y), y, of_whole, if_less(x, zero(), splat(NAN), result));
}

NN2CODE_INLINE Vec rem(Vec a, Vec b) {
  if (!all_less(abs(a), abs(b) * splat(0x1p24f)) || !all_less(abs(b), splat(INFINITY))) {
    return one_by_one(a, b, [](float x, float y) { return std::fmod(x, y); });
  }
  float x[kLanes], y[kLanes];
  store(x, abs(a)), store(y, abs(b));
  for (int i = 0; i < kLanes; ++i) {
    const double top = x[i], bottom = y[i];
    x[i] = static_cast<float>(top - static_cast<int32_t>(top / bottom) * bottom);
  }
  return signed_as(load(x), a);
}

// 1 where a remainder has not the divisor's sign, and else 0.
NN2CODE_INLINE Vec is_across(Vec rest, Vec b) { return if_less(signed_as(rest, b), zero(), one(), zero()); }
NN2CODE_INLINE Vec mod(Vec a, Vec b) {
  const Vec rest = rem(a, b);
  return if_less(zero(), is_across(rest, b), rest + b, rest);
}
NN2CODE_INLINE Vec floor_div(Vec a, Vec b) {
  const Vec rest = rem(a, b);
  return if_equal(b, zero(), a / b, round((a - rest) / b) - is_across(rest, b));
}

// An angle as whole quarter turns, and the sine and cosine of the rest.
struct Turns {
  Ints quarters;
  Vec sine, cosine;

  NN2CODE_INLINE Vec sine_after(int more) const {
    const Ints all = quarters + ints(more);
    return signed_as(if_less(to_floats(all << ints(31)), zero(), cosine, sine), all << ints(30));
  }
};
constexpr float kLargestAngle = 0x1p18f;

NN2CODE_INLINE Turns turns_of(Vec x) {
  const Vec quarters = round_small(x * splat(0.636619772f));
  float rests[kLanes], counts[kLanes];
  store(rests, x), store(counts, quarters);
  // The first part of a quarter turn has 33 bits, so its product is exact.
  for (int i = 0; i < kLanes; ++i) {
    rests[i] = static_cast<float>(rests[i] - counts[i] * 0x1.921fb544p0 - counts[i] * 0x1.0b4611a626331p-34);
  }
  const Vec r = load(rests), z = r * r;
  return {truncated(quarters), fma(r * z, polynomial(z, -1.0f / 6, 1.0f / 120, -1.0f / 5040, 1.0f / 362880), r),
          polynomial(z, 1.0f, -1.0f / 2, 1.0f / 24, -1.0f / 720, 1.0f / 40320, -1.0f / 3628800)};
}

NN2CODE_INLINE Vec sin(Vec x) {
  if (!all_less(abs(x), splat(kLargestAngle))) return one_by_one(x, x, [](float a, float) { return std::sin(a); });
  return turns_of(x).sine_after(0);
}
NN2CODE_INLINE Vec cos(Vec x) {
  if (!all_less(abs(x), splat(kLargestAngle))) return one_by_one(x, x, [](float a, float) { return std::cos(a); });
  return turns_of(x).sine_after(1);
}
NN2CODE_INLINE Vec tan(Vec x) {
  if (!all_less(abs(x), splat(kLargestAngle))) return one_by_one(x, x, [](float a, float) { return std::tan(a); });
  const Turns turns = turns_of(x);
  return turns.sine_after(0) / turns.sine_after(1);
}

// The angle is turned back by none, one or two eighths of a turn, to within a sixteenth of zero.
NN2CODE_INLINE Vec atan(Vec x) {
  const Vec size = abs(x), low = splat(0.414213562f), high = splat(2.41421356f);
  const Vec top = if_less(size, low, size, if_less(high, size, splat(-1.0f), size - one()));
  const Vec t = top / if_less(size, low, one(), if_less(high, size, size, size + one())), z = t * t;
  const Vec series = polynomial(z, -1.0f / 3, 1.0f / 5, -1.0f / 7, 1.0f / 9, -1.0f / 11, 1.0f / 13, -1.0f / 15);
  const Vec turned = if_less(size, low, zero(), if_less(high, size, splat(1.57079633f), splat(0.785398163f)));
  return signed_as(turned + fma(t * z, series, t), x);
}
NN2CODE_INLINE Vec atan2(Vec y, Vec x) {
  const Vec angle = atan(if_equal(abs(y), abs(x), if_equal(y, zero(), zero(), one()), abs(y / x)));
  return signed_as(if_less(signed_as(one(), x), zero(), splat(3.14159265f) - angle, angle), y);
}
NN2CODE_INLINE Vec asin(Vec x) { return atan(x / sqrt((one() - x) * (one() + x))); }
NN2CODE_INLINE Vec acos(Vec x) { return splat(2.0f) * atan(sqrt((one() - x) / (one() + x))); }

// Half of exp(x), without overflowing early.
NN2CODE_INLINE Vec half_exp(Vec x) {
  const Vec root = exp(x * splat(0.5f));
  return root * splat(0.5f) * root;
}
NN2CODE_INLINE Vec sinh(Vec x) {
  const Vec size = abs(x), half = half_exp(size);
  const Vec series = size * polynomial(size * size, 1.0f, 1.0f / 6, 1.0f / 120, 1.0f / 5040, 1.0f / 362880);
  return signed_as(if_less(size, one(), series, half - splat(0.25f) / half), x);
}
NN2CODE_INLINE Vec cosh(Vec x) {
  const Vec half = half_exp(abs(x));
  return half + splat(0.25f) / half;
}

// log1p(near), or log(2 * x) where the square in `near` could overflow.
NN2CODE_INLINE Vec log_of_double(Vec x, Vec near) {
  const Vec far = splat(0x1p30f);
  return log1p(if_less(x, far, near, x)) + if_less(x, far, zero(), splat(0.693147181f));
}
NN2CODE_INLINE Vec asinh(Vec x) {
  const Vec size = abs(x), square = size * size;
  return signed_as(log_of_double(size, size + square / (one() + sqrt(one() + square))), x);
}
NN2CODE_INLINE Vec acosh(Vec x) {
  const Vec above = x - one();
  return if_less(x, one(), splat(NAN), log_of_double(x, above + sqrt(above * (x + one()))));
}
NN2CODE_INLINE Vec atanh(Vec x) {
  const Vec size = abs(x);
  return signed_as(splat(0.5f) * log1p((size + size) / (one() - size)), x);
}
