// The points are 0, 1, -1, 2, -2, 1/2, -1/2 and infinity.

// `rows` are null in the padding. Point p goes to `out + p * stride`.
void transform_pixels(const float* const* rows, int64_t count, float* out, int64_t stride) {
  each_vector(count, [&](int64_t c, auto lanes) NN2CODE_INLINE_LAMBDA {
    Vec d[kPoints];
    NN2CODE_UNROLL
    for (int i = 0; i < kPoints; ++i) d[i] = rows[i] ? load(rows[i] + c, lanes) : zero();
    auto pair = [&](int point, float x, float of_square, float constant) NN2CODE_INLINE_LAMBDA {
      const Vec even = fma(d[2], splat(constant), fma(d[4], splat(of_square), d[6]));
      const Vec odd = fma(d[1], splat(constant), fma(d[3], splat(of_square), d[5]));
      store(out + point * stride + c, fma(odd, splat(x), even), lanes);
      store(out + (point + 1) * stride + c, fma(odd, splat(-x), even), lanes);
    };
    store(out + c, fma(d[4] - d[2], splat(5.25f), d[0] - d[6]), lanes);
    pair(1, 1, -4.25f, 1), pair(3, 2, -1.25f, 0.25f), pair(5, 0.5f, -5, 4);
    store(out + 7 * stride + c, fma(d[3] - d[5], splat(5.25f), d[7] - d[1]), lanes);
  });
}

// `taps` are null beyond the filter, and `last` is the one of the highest power. `count` is a multiple of kPanel.
void transform_taps(const float* const (&taps)[kMostTaps], const float* last, int64_t count, float* out,
                    int64_t stride) {
  for (int64_t c = 0; c < count; c += kLanes) {
    Vec g[kMostTaps];
    NN2CODE_UNROLL
    for (int i = 0; i < kMostTaps; ++i) g[i] = taps[i] ? load(taps[i] + c) : zero();
    auto pair = [&](int point, float x, float factor) NN2CODE_INLINE_LAMBDA {
      const Vec square = splat(x * x), even = fma(fma(g[4], square, g[2]), square, g[0]) * splat(factor);
      const Vec odd = fma(g[3], square, g[1]);
      store(out + point * stride + c, fma(odd, splat(x * factor), even));
      store(out + (point + 1) * stride + c, fma(odd, splat(-x * factor), even));
    };
    store(out + c, g[0]);
    pair(1, 1, -2.0f / 9), pair(3, 2, 1.0f / 90), pair(5, 0.5f, 32.0f / 45);
    store(out + 7 * stride + c, last ? load(last + c) : zero());
  }
}

void interpolate_patches(const Patches& given) {
  const Patches p = given;  // a copy, which stores cannot alias
  const Vec low = splat(p.low), high = splat(p.high);
  for (int64_t n = 0; n < p.count; ++n) {
    each_vector(p.columns, [&](int64_t c, auto lanes) NN2CODE_INLINE_LAMBDA {
      Vec m[kPoints];
      NN2CODE_UNROLL
      for (int i = 0; i < kPoints; ++i) m[i] = load(p.sums + i * p.point_stride + n * kWinogradColumns + c);
      const Vec one[] = {m[1] + m[2], m[1] - m[2]}, two[] = {m[3] + m[4], m[3] - m[4]};
      const Vec half[] = {m[5] + m[6], m[5] - m[6]}, bias = p.bias ? load(p.bias + c) : zero();
      NN2CODE_UNROLL
      for (int i = 0; i < kMostOutputs; ++i) {
        if (i >= p.inside) break;
        const float power = static_cast<float>(1 << i);
        Vec y = fma(two[i % 2], splat(power), fma(half[i % 2], splat(1 / power), one[i % 2]));
        if (i == 0) y = y + m[0];
        if (i + 1 == p.outputs) y = y + m[7];
        y = y + bias;
        const int64_t pixel = n + i * p.pixel_step;
        if (p.residual) y = y + load(p.residual + pixel * p.residual_pitch + c, lanes);
        store(p.out + pixel * p.out_pitch + c, clamp(y, low, high), lanes);
      }
    });
  }
}
