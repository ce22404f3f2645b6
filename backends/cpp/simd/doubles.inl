// Functions of float64, good to a few units in the last place. Each is a loop without branches, which compilers turn
// into vectors.

using Doubles = Pack<double>;

template <class F>
NN2CODE_INLINE Doubles each_double(const Doubles& x, F f) {
  Doubles y;
  for (int k = 0; k < kLanes; ++k) y.lane[k] = f(x.lane[k]);
  return y;
}

template <class... Rest>
NN2CODE_INLINE double series([[maybe_unused]] double x, double lowest, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return lowest;
  } else {
    return series(x, rest...) * x + lowest;
  }
}

// Beside it, a small number loses its fraction, and lies in the lowest bits.
constexpr double kWholeDouble = 0x1.8p52;

NN2CODE_INLINE double round_double(double x) {
  const double size = std::fabs(x);
  return std::copysign(scalar::blend<double>(size < 0x1p52, (size + 0x1p52) - 0x1p52, size), x);
}
NN2CODE_INLINE double floor_double(double x) {
  return std::copysign(round_double(x) - scalar::blend<double>(x < round_double(x), 1, 0), x);
}

NN2CODE_INLINE double two_to(double n) {
  return same_bits<double>(same_bits<uint64_t>(n + (kWholeDouble + 1023)) << 52);
}
NN2CODE_INLINE double halvings_of(double x) { return (x * 1.4426950408889634 + kWholeDouble) - kWholeDouble; }
// exp(x - n * log(2)) - 1
NN2CODE_INLINE double growth_of_rest(double x, double n) {
  const double r = (x - n * 0x1.62e42feep-1) - n * 0x1.a39ef35793c76p-33;
  return r + r * r *
                 series(r, 1. / 2, 1. / 6, 1. / 24, 1. / 120, 1. / 720, 1. / 5040, 1. / 40320, 1. / 362880,
                        1. / 3628800, 1. / 39916800, 1. / 479001600, 1. / 6227020800);
}
NN2CODE_INLINE double exp_double(double x) {
  x = scalar::blend<double>(std::fabs(x) > 750, std::copysign(750.0, x), x);
  const double n = halvings_of(x), half = (n * 0.5 + kWholeDouble) - kWholeDouble;
  return (growth_of_rest(x, n) + 1) * two_to(half) * two_to(n - half);  // two steps reach 0 and infinity
}

// The sine of `x` and so many more quarter turns.
template <int More>
NN2CODE_INLINE Doubles sine_after(const Doubles& angles) {
  Doubles y = each_double(angles, [](double x) NN2CODE_INLINE_LAMBDA {
    const double shifted = x * 0.6366197723675814 + kWholeDouble, n = shifted - kWholeDouble;
    const double r = ((x - n * 0x1.921fb544p0) - n * 0x1.0b4611a6p-34) - n * 0x1.3198a2e037073p-69, z = r * r;
    const double sine = r * series(z, 1., -1. / 6, 1. / 120, -1. / 5040, 1. / 362880, -1. / 39916800, 1. / 6227020800,
                                   -1. / 1307674368000, 1. / 355687428096000);
    const double cosine = series(z, 1., -1. / 2, 1. / 24, -1. / 720, 1. / 40320, -1. / 3628800, 1. / 479001600,
                                 -1. / 87178291200, 1. / 20922789888000);
    const uint64_t quarters = same_bits<uint64_t>(shifted) + More, is_odd = 0 - (quarters & 1);
    const uint64_t bits = (same_bits<uint64_t>(cosine) & is_odd) | (same_bits<uint64_t>(sine) & ~is_odd);
    return same_bits<double>(bits ^ (quarters >> 1 << 63));
  });
  for (int k = 0; k < kLanes; ++k) {
    if (const double x = angles.lane[k]; !(std::fabs(x) < 0x1p18)) y.lane[k] = More ? std::cos(x) : std::sin(x);
  }
  return y;
}

NN2CODE_INLINE Doubles sin(const Doubles& x) { return sine_after<0>(x); }
NN2CODE_INLINE Doubles cos(const Doubles& x) { return sine_after<1>(x); }
NN2CODE_INLINE Doubles sqrt(Doubles x) { return take_square_roots(x.lane), x; }
NN2CODE_INLINE Doubles round(const Doubles& all) {
  return each_double(all, [](double x) NN2CODE_INLINE_LAMBDA { return round_double(x); });
}
NN2CODE_INLINE Doubles floor(const Doubles& all) {
  return each_double(all, [](double x) NN2CODE_INLINE_LAMBDA { return floor_double(x); });
}
NN2CODE_INLINE Doubles ceil(const Doubles& all) {
  return each_double(all, [](double x) NN2CODE_INLINE_LAMBDA { return -floor_double(-x); });
}
NN2CODE_INLINE Doubles exp(const Doubles& all) {
  return each_double(all, [](double x) NN2CODE_INLINE_LAMBDA { return exp_double(x); });
}
NN2CODE_INLINE Doubles exp_of_negative(const Doubles& x) { return exp(x); }
NN2CODE_INLINE Doubles sigmoid(const Doubles& all) {
  return each_double(all, [](double x) NN2CODE_INLINE_LAMBDA {
    const double small = exp_double(-std::fabs(x));
    return scalar::blend<double>(x < 0, small, 1) / (1 + small);
  });
}
NN2CODE_INLINE Doubles tanh(const Doubles& all) {
  return each_double(all, [](double x) NN2CODE_INLINE_LAMBDA {
    const double twice = 2 * scalar::blend<double>(std::fabs(x) > 20, 20, std::fabs(x)), n = halvings_of(twice);
    const double growth = growth_of_rest(twice, n) * two_to(n) + (two_to(n) - 1);
    return std::copysign(growth / (growth + 2), x);
  });
}
