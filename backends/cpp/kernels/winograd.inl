// Six points are 0, kA, -kA, kB, -kB and infinity; four are 0, 1, -1 and infinity. The generator has the same.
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

// Leaves the first `Outputs` values in `m`.
template <int Outputs>
NN2CODE_INLINE void interpolate(Vec (&m)[6]) {
  const Vec even_a = m[1] + m[2], odd_a = m[1] - m[2], even_b = m[3] + m[4], odd_b = m[3] - m[4];
  m[0] = m[0] + even_a + even_b;
  if constexpr (Outputs == 2) {
    m[1] = fma(odd_a, splat(kA), fma(odd_b, splat(kB), m[5]));
  } else {
    m[1] = fma(odd_a, splat(kA), odd_b * splat(kB));
    m[2] = fma(even_a, splat(kAA), even_b * splat(kBB));
    m[3] = fma(odd_a, splat(kAA * kA), fma(odd_b, splat(kBB * kB), m[5]));
  }
}

template <int Outputs>
NN2CODE_INLINE void interpolate(Vec (&m)[4]) {
  m[0] = m[0] + m[1] + m[2];
  m[1] = m[1] - m[2] + m[3];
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

#ifndef NN2CODE_WITHOUT_WINOGRAD_WEIGHTS
// One panel, with `length` floats for each tap, and as many for each point, `stride` apart.
void transform_filter(const float* taps, int64_t length, const float* evaluation, int side, int width, float* to,
                      int64_t stride) {
  constexpr int kVectors = kPanel / kLanes;
  for (int64_t i = 0; i < length; i += kPanel) {
    for (int across = 0; across < side; ++across) {
      const auto evaluate = [&](int point, const float* first, int64_t step, float* result) NN2CODE_INLINE_LAMBDA {
        Vec sums[kVectors];
        for (Vec& sum : sums) sum = zero();
        for (int tap = 0; tap < width; ++tap) {
          const Vec factor = splat(evaluation[point * width + tap]);
          for (int v = 0; v < kVectors; ++v) sums[v] = fma(factor, load(first + tap * step + v * kLanes), sums[v]);
        }
        for (int v = 0; v < kVectors; ++v)
          store(result + v * kLanes, if_less(abs(sums[v]), splat(FLT_MIN), zero(), sums[v]));
      };
      float lines[5][kPanel];
      for (int row = 0; row < width; ++row) evaluate(across, taps + row * width * length + i, length, lines[row]);
      for (int down = 0; down < side; ++down)
        evaluate(down, lines[0], kPanel, to + (across * side + down) * stride + i);
    }
  }
}
#endif
