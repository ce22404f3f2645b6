// Six points are 0, kA, -kA, kB, -kB and infinity; four are 0, 1, -1 and infinity.
constexpr float kA = 0.625f, kB = 1.5f, kAA = kA * kA, kBB = kB * kB;

NN2CODE_INLINE void evaluate(Vec (&d)[6]) {
  const Vec even_a = fma(d[2], splat(-kBB), d[4]), odd_a = fma(d[1], splat(-kBB), d[3]);
  const Vec even_b = fma(d[2], splat(-kAA), d[4]), odd_b = fma(d[1], splat(-kAA), d[3]);
  d[0] = fma(fma(d[0], splat(-kBB), d[2]), splat(-kAA), even_a);
  d[5] = fma(odd_a, splat(-kAA), fma(d[3], splat(-kBB), d[5]));
  d[1] = fma(odd_a, splat(kA), even_a), d[2] = fma(odd_a, splat(-kA), even_a);
  d[3] = fma(odd_b, splat(kB), even_b), d[4] = fma(odd_b, splat(-kB), even_b);
}

NN2CODE_INLINE void evaluate(Vec (&d)[4]) {
  const Vec sum = d[2] + d[1], difference = d[2] - d[1];
  d[0] = d[2] - d[0], d[3] = d[3] - d[1];
  d[1] = sum, d[2] = difference;
}

// Leaves the first `Outputs` values in `m`. Lagrange's factors come in here, where they cost least.
template <int Outputs>
NN2CODE_INLINE void interpolate(Vec (&m)[6]) {
  constexpr float kOfZero = 1 / (kAA * kBB), kOfA = 0.5f / (kAA * (kAA - kBB)), kOfB = 0.5f / (kBB * (kBB - kAA));
  const Vec even_a = m[1] + m[2], odd_a = m[1] - m[2], even_b = m[3] + m[4], odd_b = m[3] - m[4];
  m[0] = fma(m[0], splat(kOfZero), fma(even_a, splat(kOfA), even_b * splat(kOfB)));
  if constexpr (Outputs == 2) {
    m[1] = fma(odd_a, splat(kOfA * kA), fma(odd_b, splat(kOfB * kB), m[5]));
  } else {
    m[1] = fma(odd_a, splat(kOfA * kA), odd_b * splat(kOfB * kB));
    m[2] = fma(even_a, splat(kOfA * kAA), even_b * splat(kOfB * kBB));
    m[3] = fma(odd_a, splat(kOfA * kAA * kA), fma(odd_b, splat(kOfB * kBB * kB), m[5]));
  }
}

template <int Outputs>
NN2CODE_INLINE void interpolate(Vec (&m)[4]) {
  m[0] = (m[1] + m[2]) * splat(0.5f) - m[0];
  m[1] = fma(m[1] - m[2], splat(0.5f), m[3]);
}

// `pixels` is [Side][Side]. Point p goes to `out + p * stride`, which has room for whole vectors.
template <int Side>
void transform_input(const float* const* pixels, int64_t channels, float* out, int64_t stride) {
  each_vector(channels, [&](int64_t c, auto lanes) NN2CODE_INLINE_LAMBDA {
    Vec half[Side][Side];
    NN2CODE_UNROLL
    for (int i = 0; i < Side; ++i) {
      Vec row[Side];
      NN2CODE_UNROLL
      for (int j = 0; j < Side; ++j) row[j] = load(pixels[i * Side + j] + c, lanes);
      evaluate(row);
      NN2CODE_UNROLL
      for (int j = 0; j < Side; ++j) half[j][i] = row[j];
    }
    float* to = out + c;
    NN2CODE_UNROLL
    for (int j = 0; j < Side; ++j) {
      evaluate(half[j]);
      NN2CODE_UNROLL
      for (int i = 0; i < Side; ++i, to += stride) store(to, half[j][i]);
    }
  });
}

template <int Side, int Outputs>
void transform_output(const float* points, int64_t stride, int64_t channels, const WinogradPatch& patch) {
  const Vec low = splat(patch.low), high = splat(patch.high);
  each_vector(channels, [&](int64_t c, auto lanes) NN2CODE_INLINE_LAMBDA {
    Vec half[Outputs][Side];
    const float* from = points + c;
    NN2CODE_UNROLL
    for (int j = 0; j < Side; ++j) {
      Vec column[Side];
      NN2CODE_UNROLL
      for (int i = 0; i < Side; ++i, from += stride) column[i] = load(from);
      interpolate<Outputs>(column);
      NN2CODE_UNROLL
      for (int i = 0; i < Outputs; ++i) half[i][j] = column[i];
    }
    const Vec bias = patch.bias ? load(patch.bias + c) : zero();
    NN2CODE_UNROLL
    for (int i = 0; i < Outputs; ++i) {
      interpolate<Outputs>(half[i]);
      NN2CODE_UNROLL
      for (int j = 0; j < Outputs; ++j) {
        Vec y = half[i][j] + bias;
        if (patch.has_residual) y = y + load(patch.residual[i * Outputs + j] + c, lanes);
        store(patch.out[i * Outputs + j] + c, clamp(y, low, high), lanes);
      }
    }
  });
}

auto input_kernel(int side) { return side == 6 ? transform_input<6> : transform_input<4>; }

auto output_kernel(int side, int64_t outputs) {
  return side == 4 ? transform_output<4, 2> : outputs == 4 ? transform_output<6, 4> : transform_output<6, 2>;
}

// A line of taps, as a polynomial, at the points `x` and `-x`.
template <int Width>
NN2CODE_INLINE void evaluate_pair(const Vec (&taps)[Width], Vec x, Vec square, Vec& at_x, Vec& at_minus_x) {
  Vec even = fma(taps[Width - 1], square, taps[Width - 3]), odd = taps[Width - 2];
  if constexpr (Width == 5) even = fma(even, square, taps[0]), odd = fma(odd, square, taps[1]);
  at_x = fma(odd, x, even), at_minus_x = fma(odd, zero() - x, even);
}

// Stores a column of taps at all points, `stride` apart.
template <int Side, int Width>
NN2CODE_INLINE void store_points(const Vec (&taps)[Width], float* to, int64_t stride) {
  Vec points[Side];
  points[0] = taps[0], points[Side - 1] = taps[Width - 1];
  NN2CODE_UNROLL
  for (int pair = 1; pair < Side / 2; ++pair) {
    const float x = Side == 4 ? 1 : pair == 1 ? kA : kB;
    evaluate_pair(taps, splat(x), splat(x * x), points[2 * pair - 1], points[2 * pair]);
  }
  NN2CODE_UNROLL
  for (int i = 0; i < Side; ++i, to += stride) store(to, points[i]);
}

// Takes `channels` of one panel to two columns of points: those of 0 and infinity, or the `pair`th of the others.
template <int Side, int Width>
void transform_weights(const float* from, int64_t channels, int pair, float* to, int64_t stride) {
  const Vec x = splat(Side == 4 ? 1 : pair == 1 ? kA : kB), square = x * x;
  for (int64_t c = 0; c < channels; ++c, from += Width * Width * kPanel, to += kPanel) {
    NN2CODE_ROLLED
    for (int lane = 0; lane < kPanel; lane += kLanes) {
      Vec first[Width], second[Width];
      NN2CODE_UNROLL
      for (int i = 0; i < Width; ++i) {
        Vec taps[Width];
        NN2CODE_UNROLL
        for (int j = 0; j < Width; ++j) taps[j] = load(from + (i * Width + j) * kPanel + lane);
        first[i] = taps[0], second[i] = taps[Width - 1];
        if (pair) evaluate_pair(taps, x, square, first[i], second[i]);
      }
      store_points<Side>(first, to + lane, stride);
      store_points<Side>(second, to + lane + Side * stride, stride);
    }
  }
}

auto weight_kernel(int side, int64_t width) {
  return side == 4 ? transform_weights<4, 3> : width == 3 ? transform_weights<6, 3> : transform_weights<6, 5>;
}
