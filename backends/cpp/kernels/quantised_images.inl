#include "narrow_run.inl"

NN2CODE_INLINE Ints load(const int16_t* p) {
  int32_t wide[kLanes];
  for (int i = 0; i < kLanes; ++i) wide[i] = p[i];
  return load(wide);
}

// One vector of channels of `Count` neighbouring windows.
template <int Count>
NN2CODE_INLINE void max_of_vectors(const BytePatch& patch, const uint8_t* x, Bytes flip, int some, uint8_t* y,
                                   int64_t pitch) {
  Bytes best[Count];
  NN2CODE_UNROLL
  for (int r = 0; r < Count; ++r) best[r] = bytes(-128);
  for (int64_t i = 0; i < patch.lines; ++i) {
    for (int64_t j = 0; j < patch.pixels; ++j) {
      const uint8_t* from = x + i * patch.line_step + j * patch.pixel_step;
      NN2CODE_UNROLL
      for (int r = 0; r < Count; ++r) best[r] = larger(best[r], load_bytes(from + r * patch.window_step) ^ flip);
    }
  }
  NN2CODE_UNROLL
  for (int r = 0; r < Count; ++r) {
    some == kBytes ? store(y + r * pitch, best[r] ^ flip) : store_first(y + r * pitch, best[r] ^ flip, some);
  }
}

// For where a whole vector would reach beyond the tensor.
NN2CODE_NOINLINE void max_of_few(const BytePatch& patch, const uint8_t* x, int flip, int some, uint8_t* y) {
  for (int c = 0; c < some; ++c) {
    int64_t best = -128;
    for (int64_t i = 0; i < patch.lines; ++i) {
      for (int64_t j = 0; j < patch.pixels; ++j)
        best = most(best, static_cast<int8_t>(x[i * patch.line_step + j * patch.pixel_step + c] ^ flip));
    }
    y[c] = static_cast<uint8_t>(best ^ flip);
  }
}

void max_of_patches(const BytePatch patch, int64_t channels, bool is_signed, uint8_t* y, int64_t pitch) {
  constexpr int kAtOnce = 4;
  const int flip = is_signed ? 0 : 128, some = static_cast<int>(least(kBytes, channels));
  const int64_t reach =
      (patch.lines - 1) * patch.line_step + (patch.pixels - 1) * patch.pixel_step + most(channels, kBytes);
  for (int64_t window = 0; window < patch.windows;) {
    const uint8_t* x = static_cast<const uint8_t*>(patch.first) + window * patch.window_step;
    const int64_t room = static_cast<const uint8_t*>(patch.end) - x - reach;
    const bool takes_several = window + kAtOnce <= patch.windows && room >= (kAtOnce - 1) * patch.window_step;
    for (int64_t next = 0; next < channels; next += kBytes) {
      const int64_t c = least(next, channels - some);  // the last vector overlaps the one before
      uint8_t* to = y + window * pitch + c;
      if (takes_several) {
        max_of_vectors<kAtOnce>(patch, x + c, bytes(flip), some, to, pitch);
      } else if (room >= 0) {
        max_of_vectors<1>(patch, x + c, bytes(flip), some, to, pitch);
      } else {
        max_of_few(patch, x + c, flip, some, to);
      }
    }
    window += takes_several ? kAtOnce : 1;
  }
}

template <class T>
void sum_of_patch(const BytePatch& patch, int64_t channels, int32_t* sums) {
  const T* x = static_cast<const T*>(patch.first);
  std::memset(sums, 0, static_cast<size_t>(channels) * sizeof *sums);
  for (int64_t i = 0; i < patch.lines; ++i) {
    for (int64_t j = 0; j < patch.pixels; ++j) {
      const T* from = x + i * patch.line_step + j * patch.pixel_step;
      int64_t c = 0;
      for (; c + kLanes <= channels; c += kLanes) store(sums + c, load(sums + c) + load(from + c));
      for (; c < channels; ++c) sums[c] += from[c];
    }
  }
}

template <class T>
int32_t sum_of_run(const void* first, int64_t count) {
  const T* x = static_cast<const T*>(first);
  Ints partial = ints(0);
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) partial = partial + load(x + i);
  int32_t lanes[kLanes];
  store(lanes, partial);
  int64_t sum = 0;
  for (int32_t lane : lanes) sum += lane;
  for (; i < count; ++i) sum += x[i];
  return static_cast<int32_t>(sum);
}

// Below 2^14 bytes, a float32 quotient is near enough to round as the exact one does.
void average_bytes(int32_t* sums, int64_t channels, int64_t count, Bounds bounds, uint8_t* y) {
  for (int64_t c = 0; c < channels; c += kLanes) {
    const Vec mean = to_floats(load(sums + c)) / splat(static_cast<float>(count));
    store(sums + c, truncated(mean + if_less(mean, splat(0), splat(-0.5f), splat(0.5f))));
  }
  narrow_run(sums, channels, prepare_narrowing(bounds, bounds.low < 0), y);
}

// In the order of `type_number`.
constexpr decltype(&sum_of_patch<int8_t>) kSumsOfPatch[] = {sum_of_patch<uint8_t>, sum_of_patch<int8_t>,
                                                            sum_of_patch<int16_t>};
constexpr decltype(&sum_of_run<int8_t>) kSumsOfRun[] = {sum_of_run<uint8_t>, sum_of_run<int8_t>, sum_of_run<int16_t>};
