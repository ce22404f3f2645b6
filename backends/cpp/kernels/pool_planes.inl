// Takes in `taps` vectors that lie `step` apart.
template <bool Max, class Lanes>
NN2CODE_INLINE Vec combine_taps(Vec total, const float* x, int64_t taps, int64_t step, Lanes lanes) {
  auto take = [&](int64_t k) NN2CODE_INLINE_LAMBDA {
    total = Max ? best_of(total, load(x + k * step, lanes)) : total + load(x + k * step, lanes);
  };
  // A loop would cost more than the usual windows do.
  if (taps == 3) return take(0), take(1), take(2), total;
  if (taps == 2) return take(0), take(1), total;
  for (int64_t k = 0; k < taps; ++k) take(k);
  return total;
}

// Combines the lines under each window into its row. Short lines are common, so the innermost loop is over them.
template <bool Max>
NN2CODE_NOINLINE void pool_down(const PlanePooling& job, const UnderLine* under, int64_t lines, int64_t count,
                                float* rows) {
  const Window& w = job.pooling.window;
  const int64_t pitch = job.pitch, line_step = w.dilation[1] * job.in.width();
  const int64_t plane_step = w.dilation[0] * job.in.size[1] * job.in.width();
  each_vector(count, [&](int64_t i, auto lanes) NN2CODE_INLINE_LAMBDA {
    for (int64_t line = 0; line < lines; ++line) {
      const UnderLine from = under[line];
      Vec total = combine_taps<Max>(splat(Max ? -FLT_MAX : 0.0f), from.x + i, from.lines, line_step, lanes);
      for (int64_t k = 1; k < from.planes; ++k)
        total = combine_taps<Max>(total, from.x + k * plane_step + i, from.lines, line_step, lanes);
      store(rows + line * pitch + i, total, lanes);
    }
  });
}

template <bool Max>
NN2CODE_NOINLINE void pool_across(const PlanePooling& job, const UnderLine* under, int64_t lines, const float* rows,
                                  float* y) {
  const Window& w = job.pooling.window;
  const int64_t pitch = job.pitch, width = job.out.width(), taps = w.size[2], step = w.dilation[2],
                stride = w.stride[2];
  if (stride > 2) {
    for (int64_t i = 0; i < width; ++i) {
      for (int64_t line = 0; line < lines; ++line) {
        const float* x = rows + line * pitch + i * stride;
        float total = x[0];
        for (int64_t k = 1; k < taps; ++k)
          total = Max ? (x[k * step] > total ? x[k * step] : total) : total + x[k * step];
        y[line * width + i] = Max ? total : total * (job.factors[i] * under[line].factor);
      }
    }
    return;
  }
  each_vector(width, [&](int64_t i, auto lanes) NN2CODE_INLINE_LAMBDA {
    const Vec start = splat(Max ? -FLT_MAX : 0.0f), factors = Max ? start : load(job.factors + i, lanes);
    for (int64_t line = 0; line < lines; ++line) {
      const float* x = rows + line * pitch + i * stride;
      Vec total = combine_taps<Max>(start, x, taps, step, AllLanes());
      if (stride == 2) total = even_lanes(total, combine_taps<Max>(start, x + kLanes, taps, step, AllLanes()));
      store(y + line * width + i, Max ? total : total * (factors * splat(under[line].factor)), lanes);
    }
  });
}

// Down into padded `rows`, and then across them.
template <bool Max>
void pool_plane_lines(const PlanePooling& job, int64_t begin, int64_t end, float* rows) {
  const Pooling pooling = job.pooling;
  const Extent in = job.in, out = job.out;
  const int64_t before = pooling.window.before[2], first = within(before, 0, job.pitch - kLanes);
  const int64_t count = within(in.width() + before, first, job.pitch - kLanes) - first;
  for (int64_t i = 0; i < least(end - begin, kLinesAtOnce) * job.pitch; i += kLanes)
    store(rows + i, splat(Max ? -FLT_MAX : 0.0f));
  rows += -first & (kLanes - 1);  // which aligns the stores
  int64_t plane = begin / out.size[1], at = begin % out.size[1], image = plane / out.size[0];
  Pooling::Taps z = pooling.taps(0, plane % out.size[0], in.size[0]);
  for (int64_t top = begin; top < end; top += kLinesAtOnce) {
    const int64_t lines = least(end - top, kLinesAtOnce);
    UnderLine under[kLinesAtOnce];
    for (int64_t line = 0; line < lines; ++line, ++at) {
      if (at == out.size[1]) {
        at = 0, image = ++plane / out.size[0];
        z = pooling.taps(0, plane % out.size[0], in.size[0]);
      }
      const Pooling::Taps y = pooling.taps(1, at, in.size[1]);
      const bool is_empty = !y.count || !z.count || !count;
      under[line] = {is_empty ? job.x : job.x + in.line(image, z.first, y.first) * in.width() + most(-before, 0),
                     is_empty ? 0 : z.count, is_empty ? 0 : y.count,
                     pooling.kind == Pooling::average ? 1 / static_cast<float>(z.counted * y.counted) : 1};
    }
    pool_down<Max>(job, under, lines, count, rows + first);
    pool_across<Max>(job, under, lines, rows, job.y + top * out.width());
  }
}
