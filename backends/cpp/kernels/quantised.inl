// Calls `work(a, b)`, which gives bytes, on groups of `kBytes` elements. The last group goes through a copy.
template <class A, class B, class Work>
NN2CODE_INLINE void each_group(const A* a, const B* b, int64_t count, uint8_t* y, Work work) {
  A last_a[kBytes] = {};
  B last_b[kBytes] = {};
  uint8_t last_y[kBytes];
  for (int64_t i = 0; i < count; i += kBytes) {
    const size_t rest = static_cast<size_t>(count - i);
    const bool is_whole = rest >= kBytes;
    if (!is_whole) std::memcpy(last_a, a + i, rest * sizeof *a), std::memcpy(last_b, b + i, rest * sizeof *b);
    store(is_whole ? y + i : last_y, work(is_whole ? a + i : last_a, is_whole ? b + i : last_b));
    if (!is_whole) std::memcpy(y + i, last_y, rest);
  }
}

// The same for `steps(a, b)`, which gives one vector of a result.
template <class T, class Steps>
NN2CODE_INLINE void each_vector(const T* a, const T* b, int64_t count, const Narrowing narrowing, uint8_t* y,
                                Steps steps) {
  each_group(a, b, count, y, [=](const T* first, const T* second) {
    Ints results[4];
    NN2CODE_UNROLL
    for (int i = 0; i < 4; ++i) results[i] = steps(first + i * kLanes, second + i * kLanes);
    return to_bytes(results, narrowing);
  });
}

// Far enough to saturate any byte. NaN becomes the lowest value.
NN2CODE_INLINE Vec limited(Vec x) { return at_most(best_of(splat(-1024), x), splat(1024)); }

void quantize_run(const float* x, int64_t count, float scale, bool ties_to_even, Bounds bounds, bool is_signed,
                  uint8_t* y) {
  each_vector(x, x, count, prepare_narrowing(bounds, is_signed), y, [=](const float* from, const float*) {
    const Vec steps = limited(load(from) / splat(scale));
    if (ties_to_even) return nearest_step(steps);
    return truncated(steps + if_less(steps, splat(0), splat(-0x1.fffffep-2f), splat(0x1.fffffep-2f)));
  });
}

template <class T>
void dequantize_run(const void* stored, int64_t count, float scale, int32_t zero, float* y) {
  const T* x = static_cast<const T*>(stored);
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) store(y + i, to_floats(load(x + i) - ints(zero)) * splat(scale));
  for (; i < count; ++i) y[i] = static_cast<float>(x[i] - zero) * scale;
}

void interleave_run(const uint8_t* x, int64_t plane, int64_t count, uint8_t* y) {
  int64_t i = 0;
  for (; i + 2 * kLanes <= count; i += kLanes)
    store_triples(y + 3 * i, load(x + i) + (load(x + plane + i) << ints(8)) + (load(x + 2 * plane + i) << ints(16)));
  for (; i < count; ++i) y[3 * i] = x[i], y[3 * i + 1] = x[plane + i], y[3 * i + 2] = x[2 * plane + i];
}

void look_up_rows(const uint8_t* x, int64_t x_pitch, int64_t rows, int64_t count, const uint8_t* table, uint8_t* y,
                  int64_t y_pitch) {
  uint8_t own[256];  // the bytes written might alias the caller's table
  std::memcpy(own, table, sizeof own);
  for (; rows > 0; --rows, x += x_pitch, y += y_pitch) {
    int64_t i = 0;
    for (; i + kBytes <= count; i += kBytes) store(y + i, look_up(load_bytes(x + i), own));
    if (i < count && (rows - 1) * x_pitch + count - i >= kBytes) {
      store_first(y + i, look_up(load_bytes(x + i), own), static_cast<int>(count - i));
    } else {
      for (; i < count; ++i) y[i] = own[x[i]];
    }
  }
}

template <class T>
void binary_run(const Arithmetic& f, const void* first, const void* second, int64_t count, uint8_t* y) {
  const T *a = static_cast<const T*>(first), *b = static_cast<const T*>(second);
  const Narrowing narrowing = prepare_narrowing(f.bounds, std::is_signed_v<T>);
  const Ints a_zero = ints(f.zeros[0]), b_zero = ints(f.zeros[1]);
  const int32_t* w = f.words;
  if (f.kind == Arithmetic::linear) {
    const Pairs high = pair_up(ints(w[0]), ints(w[2])), low = pair_up(ints(w[1]), ints(w[3]));
    const Ints high_offset = ints(w[4]), low_offset = ints(w[5]), shift = ints(w[6]);
    each_vector(a, b, count, narrowing, y, [=](const T* p, const T* q) {
      const Pairs x = pair_up(p, q);
      return (dot(high_offset, x, high) + (dot(low_offset, x, low) >> ints(kLowWordBits))) >> shift;
    });
  } else if (f.kind == Arithmetic::add_twice) {
    const Twice of_a = prepare_twice(ints(w[0]), ints(w[1])), of_b = prepare_twice(ints(w[2]), ints(w[3]));
    const Twice of_sum = prepare_twice(ints(w[4]), ints(w[5]));
    const bool subtracts = w[6] < 0;
    each_vector(a, b, count, narrowing, y, [=](const T* p, const T* q) {
      const Ints u = scale<true>((load(p) - a_zero) << ints(20), of_a),
                 v = scale<true>((load(q) - b_zero) << ints(20), of_b);
      return scale<true>(subtracts ? u - v : u + v, of_sum);
    });
  } else if (f.kind == Arithmetic::multiply_twice) {
    const Twice m = prepare_twice(ints(w[0]), ints(w[1]));
    each_vector(a, b, count, narrowing, y,
                [=](const T* p, const T* q) { return scale<true>((load(p) - a_zero) * (load(q) - b_zero), m); });
  } else {
    const Vec a_scale = splat(f.scales[0]), b_scale = splat(f.scales[1]), y_scale = splat(f.scales[2]);
    const bool adds = f.kind == Arithmetic::add_even;
    each_vector(a, b, count, narrowing, y, [=](const T* p, const T* q) {
      const Vec u = unfused(to_floats(load(p) - a_zero) * a_scale), v = unfused(to_floats(load(q) - b_zero) * b_scale);
      return nearest_step(limited((adds ? u + v : u * v) / y_scale));
    });
  }
}

// Each value gets its distance from the row's end below its own bits, so that one maximum finds both.
template <class T>
void arg_max_rows(const void* stored, int64_t rows, int64_t length, const void* end, int64_t* y) {
  constexpr int32_t kNumbers[32] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  const int64_t whole = (length - 1) / kLanes * kLanes;
  const int32_t last = static_cast<int32_t>(length - 1);
  const Ints distances = ints(last) - load(kNumbers), last_distances = distances - ints(static_cast<int32_t>(whole));
  const Ints last_offsets = last_distances + ((last_distances >> ints(31)) << ints(30));  // beyond the row, far too low
  const T* x = static_cast<const T*>(stored);
  for (int64_t row = 0; row < rows; ++row, x += length) {
    T copy[kLanes];
    const T* tail = x + whole;
    if (static_cast<const T*>(end) - tail < kLanes)
      tail = static_cast<const T*>(std::memcpy(copy, tail, static_cast<size_t>(length - whole)));
    Ints best = (load(tail) << ints(21)) + last_offsets, distance = distances;
    for (int64_t i = 0; i < whole; i += kLanes, distance = distance - ints(kLanes))
      best = larger(best, (load(x + i) << ints(21)) + distance);
    y[row] = last - (largest_lane(best) & ((1 << 21) - 1));
  }
}

// For unsigned bytes, and for signed ones.
constexpr decltype(&dequantize_run<int8_t>) kDequantizeRuns[] = {dequantize_run<uint8_t>, dequantize_run<int8_t>};
constexpr decltype(&binary_run<int8_t>) kBinaryRuns[] = {binary_run<uint8_t>, binary_run<int8_t>};
constexpr decltype(&arg_max_rows<int8_t>) kArgMaxRows[] = {arg_max_rows<uint8_t>, arg_max_rows<int8_t>};
