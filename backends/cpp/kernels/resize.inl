// out[i] is the weighted sum of `source[indices[tap] * stride + i]`.
NN2CODE_INLINE void blend(const float* source, int64_t stride, const int32_t* indices, const float* weights,
                          int64_t taps, int64_t count, float* out) {
  if (taps == 2) {
    const float *a = source + indices[0] * stride, *b = source + indices[1] * stride;
    const Vec wa = splat(weights[0]), wb = splat(weights[1]);
    each_vector(count, [&](int64_t i, auto lanes) {
      store(out + i, fma(load(a + i, lanes), wa, load(b + i, lanes) * wb), lanes);
    });
    return;
  }
  each_vector(count, [&](int64_t i, auto lanes) {
    Vec sum = zero();
    for (int64_t t = 0; t < taps; ++t) sum = fma(load(source + indices[t] * stride + i, lanes), splat(weights[t]), sum);
    store(out + i, sum, lanes);
  });
}

// Outputs `first` to `last` of an axis whose elements are runs of `inner` floats.
void resample(const float* source, const AxisTaps& axis, int64_t first, int64_t last, int64_t inner, float* out) {
  const int64_t taps = axis.count;
  for (int64_t i = first; i < last; ++i, out += inner) {
    const int32_t* indices = axis.indices + i * taps;
    const float* weights = axis.weights + i * taps;
    if (inner > 1) {
      blend(source, inner, indices, weights, taps, inner, out);
      continue;
    }
    float sum = 0;
    for (int64_t t = 0; t < taps; ++t) sum += source[indices[t]] * weights[t];
    *out = sum;
  }
}

template <class Source>
NN2CODE_INLINE Vec weighted_sum(const AxisTaps& axis, int64_t first_tap, Source source) {
  const int32_t* indices = axis.indices + first_tap;
  const float* weights = axis.weights + first_tap;
  if (axis.count == 2) return fma(source(indices[0]), splat(weights[0]), source(indices[1]) * splat(weights[1]));
  Vec sum = zero();
  for (int64_t t = 0; t < axis.count; ++t) sum = fma(source(indices[t]), splat(weights[t]), sum);
  return sum;
}

// Rows `begin` to `end` of the result, for pixels of a few floats. Each row takes a lane, so that a tap across is a
// whole vector. `columns` has room for a vector for each float of an old row.
void resample_in_lanes(const float* x, AxisTaps down, AxisTaps across, int64_t inner, int64_t begin, int64_t end,
                       float* columns, float* y) {
  const int64_t old_row = across.old_size * inner, new_row = across.new_size * inner;
  for (int64_t top = begin; top < end; top += kLanes) {
    const int rows = static_cast<int>(least(end - top, kLanes));
    const float* images[kLanes];
    int64_t first_taps[kLanes];
    for (int r = 0; r < kLanes; ++r) {
      const int64_t row = least(top + r, end - 1);
      images[r] = x + row / down.new_size * down.old_size * old_row, first_taps[r] = row % down.new_size * down.count;
    }
    Vec square[kLanes];
    for (int64_t left = 0; left < old_row; left += kLanes) {
      const int lanes = static_cast<int>(least(old_row - left, kLanes));
      for (int r = 0; r < kLanes; ++r) {
        const float* from = images[r] + left;
        square[r] = weighted_sum(down, first_taps[r],
                                 [&](int64_t i) NN2CODE_INLINE_LAMBDA { return load(from + i * old_row, lanes); });
      }
      transpose_lanes(square);
      for (int k = 0; k < lanes; ++k) store(columns + (left + k) * kLanes, square[k]);
    }
    for (int64_t left = 0, tap = 0, channel = 0; left < new_row; left += kLanes) {
      const int lanes = static_cast<int>(least(new_row - left, kLanes));
      for (int k = 0; k < lanes; ++k) {
        const float* from = columns + channel * kLanes;
        square[k] =
            weighted_sum(across, tap, [&](int64_t i) NN2CODE_INLINE_LAMBDA { return load(from + i * inner * kLanes); });
        if (++channel == inner) channel = 0, tap += across.count;
      }
      transpose_lanes(square);
      for (int r = 0; r < rows; ++r) store(y + (top + r) * new_row + left, square[r], lanes);
    }
  }
}
