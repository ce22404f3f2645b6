// Vectors of results that start at `places`.
template <int Count, class Lanes>
NN2CODE_INLINE void filter_vectors(const PlaneFilter& filter, const float* x, const int64_t (&places)[Count], float* y,
                                   Lanes lanes) {
  Vec sums[Count];
  NN2CODE_UNROLL
  for (Vec& sum : sums) sum = zero();
  const float* weight = filter.weights;
  for (int64_t i = 0; i < filter.size[0]; ++i) {
    for (int64_t j = 0; j < filter.size[1]; ++j) {
      const float* line = x + i * filter.step[0] + j * filter.step[1];
      for (int64_t k = 0; k < filter.size[2]; ++k) {
        const Vec factor = splat(*weight++);
        NN2CODE_UNROLL
        for (int v = 0; v < Count; ++v)
          sums[v] = fma(load(line + k * filter.step[2] + places[v], lanes), factor, sums[v]);
      }
    }
  }
  NN2CODE_UNROLL
  for (int v = 0; v < Count; ++v) store(y + places[v], sums[v], lanes);
}

void filter_line(PlaneFilter filter, const float* x, int64_t count, float* y) {
  if (count < kLanes) return filter_vectors(filter, x, {0}, y, static_cast<int>(count));
  constexpr int64_t n = kLanes;
  int64_t i = 0;
  for (; i + 8 * n <= count; i += 8 * n)
    filter_vectors(filter, x + i, {0, n, 2 * n, 3 * n, 4 * n, 5 * n, 6 * n, 7 * n}, y + i, AllLanes());
  // The last vectors overlap those before them.
  for (const int64_t last = count - n; i < count; i += 4 * n)
    filter_vectors(filter, x, {least(i, last), least(i + n, last), least(i + 2 * n, last), least(i + 3 * n, last)}, y,
                   AllLanes());
}
