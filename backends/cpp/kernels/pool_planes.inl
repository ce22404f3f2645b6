// `Count` vectors of results, each over `taps` values that lie `step` apart.
template <bool Max, int Count, class Lanes>
NN2CODE_INLINE void combine_taps(Vec (&results)[Count], const float* x, int64_t taps, int64_t step, Lanes lanes) {
  auto take = [&](int64_t k) NN2CODE_INLINE_LAMBDA {
    NN2CODE_UNROLL
    for (int v = 0; v < Count; ++v) {
      const Vec tap = load(x + k * step + v * kLanes, lanes);
      results[v] = Max ? best_of(results[v], tap) : results[v] + tap;
    }
  };
  // A loop would cost more than the usual windows do.
  if (taps == 3) return take(0), take(1), take(2);
  if (taps == 2) return take(0), take(1);
  for (int64_t k = 0; k < taps; ++k) take(k);
}

// Down into padded `rows`, and then across them.
template <bool Max>
void pool_plane_lines(const PlanePooling& job, int64_t begin, int64_t end, float* rows) {
  const Window w = job.pooling.window;
  const Extent in = job.in, out = job.out;
  const int64_t pitch = job.pitch, first = within(w.before[2], 0, pitch - kLanes), skipped = most(-w.before[2], 0);
  const int64_t count = within(in.width() + w.before[2], first, pitch - kLanes) - first,
                line_step = w.dilation[1] * in.width();
  const float *const x = job.x, *const across = job.factors;
  const Vec start = splat(Max ? -FLT_MAX : 0.0f);
  for (int64_t i = 0; i < least(end - begin, kLinesAtOnce) * pitch; i += kLanes) store(rows + i, start);
  rows += -first & (kLanes - 1);  // which aligns the stores
  int64_t plane = begin / out.size[1], at = begin % out.size[1];
  Pooling::Taps z = job.pooling.taps(0, plane % out.size[0], in.size[0]);
  int64_t image = plane / out.size[0];
  for (int64_t top = begin; top < end; top += kLinesAtOnce) {
    const int64_t lines = least(end - top, kLinesAtOnce);
    float factors[kLinesAtOnce];
    for (int64_t line = 0; line < lines; ++line, ++at) {
      if (at == out.size[1]) {
        at = 0, image = ++plane / out.size[0];
        z = job.pooling.taps(0, plane % out.size[0], in.size[0]);
      }
      const Pooling::Taps y = job.pooling.taps(1, at, in.size[1]);
      factors[line] = job.pooling.kind == Pooling::average ? 1 / static_cast<float>(z.counted * y.counted) : 1;
      const int64_t corner = in.line(image, z.first, y.first) * in.width() + skipped;
      const int64_t planes = y.count ? z.count : 0, plane_step = w.dilation[0] * in.size[1] * in.width();
      float* row = rows + line * pitch + first;
      auto down = [&](int64_t i, auto& results, auto lanes) NN2CODE_INLINE_LAMBDA {
        if (planes == 1) return combine_taps<Max>(results, x + corner + i, y.count, line_step, lanes);
        for (int64_t k = 0; k < planes; ++k)
          combine_taps<Max>(results, x + corner + k * plane_step + i, y.count, line_step, lanes);
      };
      int64_t i = 0;
      for (; i + 2 * kLanes <= count; i += 2 * kLanes) {
        Vec two[] = {start, start};
        down(i, two, AllLanes());
        store(row + i, two[0]), store(row + i + kLanes, two[1]);
      }
      for (; i < count; i += kLanes) {
        const int lanes = static_cast<int>(least(count - i, kLanes));
        Vec one[] = {start};
        down(i, one, lanes);
        store(row + i, one[0], lanes);
      }
    }
    for (int64_t line = 0; line < lines; ++line) {
      const float* row = rows + line * pitch;
      float* result = job.y + (top + line) * out.width();
      auto give = [&](int64_t i, Vec sum) NN2CODE_INLINE_LAMBDA {
        const int lanes = static_cast<int>(least(out.width() - i, kLanes));
        if (!Max) sum = sum * (load(across + i, lanes) * splat(factors[line]));
        lanes == kLanes ? store(result + i, sum) : store(result + i, sum, lanes);
      };
      for (int64_t i = 0; w.stride[2] > 2 && i < out.width(); ++i) {
        const float* taps = row + i * w.stride[2];
        float total = taps[0];
        for (int64_t k = 1; k < w.size[2]; ++k) {
          const float tap = taps[k * w.dilation[2]];
          total = Max ? (tap > total ? tap : total) : total + tap;
        }
        result[i] = Max ? total : total * (across[i] * factors[line]);
      }
      for (int64_t i = 0; w.stride[2] <= 2 && i < out.width(); i += w.stride[2] == 1 ? 2 * kLanes : kLanes) {
        Vec two[] = {start, start};
        combine_taps<Max>(two, row + i * w.stride[2], w.size[2], w.dilation[2], AllLanes());
        give(i, w.stride[2] == 1 ? two[0] : even_lanes(two[0], two[1]));
        if (w.stride[2] == 1 && i + kLanes < out.width()) give(i + kLanes, two[1]);
      }
    }
  }
}
