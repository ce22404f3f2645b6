// Stockham's transform. Real and imaginary parts lie apart, so that every operation is one on whole vectors.

// `V` is a `Vec`, or a single float or double.
template <class V>
struct Complex {
  V real, imaginary;

  template <class T>
  static NN2CODE_INLINE V number(T x) {
    if constexpr (std::is_same_v<V, Vec>) {
      return splat(x);
    } else {
      return x;
    }
  }
  template <class T>
  static NN2CODE_INLINE Complex of(Root<T> x) {
    return {number(x.real), number(x.imaginary)};
  }
  NN2CODE_INLINE Complex conjugate() const { return {real, -imaginary}; }
  NN2CODE_INLINE Complex operator+(Complex b) const { return {real + b.real, imaginary + b.imaginary}; }
  NN2CODE_INLINE Complex operator-(Complex b) const { return {real - b.real, imaginary - b.imaginary}; }
  NN2CODE_INLINE Complex operator*(V b) const { return {real * b, imaginary * b}; }
  NN2CODE_INLINE Complex operator*(Complex b) const {
    return {real * b.real - imaginary * b.imaginary, real * b.imaginary + imaginary * b.real};
  }
  NN2CODE_INLINE Complex plus_i_times(Complex b) const { return {real - b.imaginary, imaginary + b.real}; }
  NN2CODE_INLINE Complex minus_i_times(Complex b) const { return {real + b.imaginary, imaginary - b.real}; }
};

template <class T>
struct Planes {
  T *real, *imaginary;

  template <class V, class Lanes = AllLanes>
  NN2CODE_INLINE Complex<V> get(int64_t i, [[maybe_unused]] Lanes lanes = {}) const {
    if constexpr (std::is_same_v<V, Vec>) {
      return {load(real + i, lanes), load(imaginary + i, lanes)};
    } else {
      return {real[i], imaginary[i]};
    }
  }
  template <class V, class Lanes = AllLanes>
  NN2CODE_INLINE void set(int64_t i, Complex<V> z, [[maybe_unused]] Lanes lanes = {}) const {
    if constexpr (std::is_same_v<V, Vec>) {
      store(real + i, z.real, lanes), store(imaginary + i, z.imaginary, lanes);
    } else {
      real[i] = z.real, imaginary[i] = z.imaginary;
    }
  }
};

// `width` signals whose points are interleaved, and as much room again.
template <class T>
struct Signals {
  Planes<T> data, spare;
  int64_t width;

  Signals(T* memory, int64_t length, int64_t count) : width(count) {
    const int64_t plane = (length + 1) * width;
    data = {memory, memory + plane}, spare = {memory + 2 * plane, memory + 3 * plane};
  }
  void swap() {
    const Planes<T> done = spare;
    spare = data, data = done;
  }
};

// One stage, on `stride` interleaved transforms that still have `length / stride` points. `Radix` is 0 for any odd one.
template <int Radix, class T>
void fourier_stage(const FourierPlan<T>& plan, const Signals<T>& signals, int64_t stride, int64_t given_radix) {
  using V = std::conditional_t<std::is_same_v<T, float>, Vec, T>;
  using Z = Complex<V>;
  const Planes<T> from = signals.data, to = signals.spare;
  const Root<T>* const roots = plan.roots;
  const int64_t radix = Radix ? Radix : given_radix, part = plan.length / radix, width = signals.width;
  const int64_t apart = part * width, run = stride * width;
  for (int64_t at = 0; at < part; at += stride) {
    auto butterfly = [&](int64_t q, auto lanes) NN2CODE_INLINE_LAMBDA {
      auto x = [&](int64_t r) NN2CODE_INLINE_LAMBDA { return from.template get<V>(at * width + q + r * apart, lanes); };
      auto give = [&](int64_t k, Z z) NN2CODE_INLINE_LAMBDA {
        to.set(at * width * radix + q + k * run, k ? z * Z::of(roots[at * k]) : z, lanes);
      };
      const Z a = x(0);
      if constexpr (Radix == 2) {
        const Z b = x(1);
        give(0, a + b), give(1, a - b);
      } else if constexpr (Radix == 4) {
        const Z b = x(1), c = x(2), d = x(3);
        give(0, (a + c) + (b + d)), give(1, (a - c).minus_i_times(b - d));
        give(2, (a + c) - (b + d)), give(3, (a - c).plus_i_times(b - d));
      } else {
        // Opposite points share a cosine and a sine.
        Z sums[(Radix ? Radix : kLargestRadix) / 2], differences[(Radix ? Radix : kLargestRadix) / 2], total = a;
        for (int64_t r = 0; r < radix / 2; ++r) {
          const Z b = x(r + 1), c = x(radix - r - 1);
          sums[r] = b + c, differences[r] = b - c, total = total + sums[r];
        }
        give(0, total);
        for (int64_t k = 1; k <= radix / 2; ++k) {
          Z even = a, odd = Z::of(Root<T>{0, 0});
          for (int64_t r = 0, turn = k; r < radix / 2; ++r, turn += turn + k < radix ? k : k - radix) {
            const Z root = Z::of(roots[turn * part]);
            even = even + sums[r] * root.real, odd = odd + differences[r] * root.imaginary;
          }
          give(k, even.plus_i_times(odd)), give(radix - k, even.minus_i_times(odd));
        }
      }
    };
    if constexpr (std::is_same_v<V, Vec>) {
      each_vector(run, butterfly);
    } else {
      for (int64_t q = 0; q < run; ++q) butterfly(q, AllLanes());
    }
  }
}

template <class T>
void fourier_stages(const FourierPlan<T>& plan, Signals<T>& signals) {
  for (int64_t stride = 1, radix; stride < plan.length; stride *= radix, signals.swap()) {
    const int64_t left = plan.length / stride;
    for (radix = left % 4 ? 2 : 4; left % radix;) ++radix;
    (radix == 4   ? fourier_stage<4, T>
     : radix == 2 ? fourier_stage<2, T>
     : radix == 5 ? fourier_stage<5, T>
                  : fourier_stage<0, T>)(plan, signals, stride, radix);
  }
}

// Bluestein's algorithm multiplies by a chirp, convolves with its conjugate, and multiplies by it again.
template <class T>
void find_chirp_filter(const FourierPlan<T>& plan, T* memory) {
  const int64_t length = plan.length;
  Signals<T> filter(memory, length, 1);
  for (int64_t i = 0; i < length; ++i) {
    const int64_t distance = least(i, length - i);
    const Root<T> z = distance < plan.points ? plan.chirp(distance) : Root<T>{0, 0};
    filter.data.set(i, Complex<T>::of(z).conjugate() * (1 / static_cast<T>(length)));
  }
  fourier_stages(plan, filter);
  for (int64_t i = 0; i < length; ++i)
    plan.filter[i] = filter.data.real[i], plan.filter[length + i] = filter.data.imaginary[i];
}

// Leaves the first `bins` frequencies of each signal. One `V` holds a point of them all.
template <class V, class T>
void find_spectra(const FourierPlan<T>& plan, Signals<T>& signals) {
  using Z = Complex<V>;
  constexpr int64_t kWidth = sizeof(V) / sizeof(T);
  const int64_t points = plan.points, length = plan.length;
  auto at = [&](int64_t i) NN2CODE_INLINE_LAMBDA { return signals.data.template get<V>(i * kWidth); };
  auto put = [&](int64_t i, Z z) NN2CODE_INLINE_LAMBDA { signals.data.set(i * kWidth, z); };
  if (plan.is_direct()) {
    fourier_stages(plan, signals);
  } else {
    for (int64_t i = 0; i < length; ++i) put(i, i < points ? at(i) * Z::of(plan.chirp(i)) : Z::of(Root<T>{0, 0}));
    fourier_stages(plan, signals);
    for (int64_t i = 0; i < length; ++i)
      put(i, (at(i) * Z::of(Root<T>{plan.filter[i], plan.filter[length + i]})).conjugate());
    fourier_stages(plan, signals);
    for (int64_t i = 0; i < points; ++i) put(i, at(i).conjugate() * Z::of(plan.chirp(i)));
  }
  if (!plan.is_halved()) return;
  // The even samples went in as real parts, and the odd ones as imaginary parts.
  const V half = Z::number(T(0.5));
  put(points, at(0));
  for (int64_t k = 0; 2 * k <= points; ++k) {
    const Z a = at(k) * half, b = at(points - k).conjugate() * half, odd = (a - b) * Z::of(plan.half_steps[k]);
    put(k, (a + b).minus_i_times(odd)), put(points - k, (a + b).plus_i_times(odd).conjugate());
  }
}

// Row r of `x` goes to lane r.
inline void rows_to_lanes(const FourierPlan<float>& plan, const float* x, int64_t rows, Planes<float> to) {
  const int64_t count = plan.n * plan.parts, is_paired = count > plan.points;
  for (int64_t first = 0; first < count; first += kLanes) {
    const int lanes = static_cast<int>(least(count - first, kLanes));
    Vec square[kLanes];
    NN2CODE_UNROLL
    for (int r = 0; r < kLanes; ++r) square[r] = load(x + least(r, rows - 1) * count + first, lanes);
    transpose_lanes(square);
    NN2CODE_UNROLL
    for (int i = 0; i < kLanes; ++i) {
      if (i < lanes) store((i & is_paired ? to.imaginary : to.real) + ((first + i) >> is_paired) * kLanes, square[i]);
    }
  }
  for (int64_t i = 0; !is_paired && i < count; ++i) store(to.imaginary + i * kLanes, zero());
}

inline void lanes_to_rows(Planes<float> from, int64_t bins, int64_t rows, float* y, int64_t pitch) {
  for (int64_t first = 0; first < bins; first += kLanes / 2) {
    Vec square[kLanes];
    NN2CODE_UNROLL
    for (int i = 0; i < kLanes; ++i)
      square[i] = load((i % 2 ? from.imaginary : from.real) + least(first + i / 2, bins - 1) * kLanes);
    transpose_lanes(square);
    NN2CODE_UNROLL
    for (int r = 0; r < kLanes; ++r) {
      if (r < rows) store(y + r * pitch + 2 * first, square[r], static_cast<int>(least(2 * (bins - first), kLanes)));
    }
  }
}

template <class T>
void transform_rows(const FourierPlan<T>& plan, const T* x, int64_t rows, [[maybe_unused]] bool has_room_for_lanes,
                    T* memory, T* y) {
  const int64_t count = plan.n * plan.parts, pitch = 2 * plan.bins, is_paired = count > plan.points;
  const int64_t found = least(plan.bins, plan.points + plan.is_halved());
  int64_t row = 0;
  if constexpr (std::is_same_v<T, float>) {
    for (; has_room_for_lanes && rows - row > most(kLanes / 8, 1); row += kLanes) {
      Signals<T> signals(memory, plan.length, kLanes);
      rows_to_lanes(plan, x + row * count, rows - row, signals.data);
      find_spectra<Vec>(plan, signals);
      lanes_to_rows(signals.data, found, rows - row, y + row * pitch, pitch);
    }
  }
  for (; row < rows; ++row) {
    Signals<T> signal(memory, plan.length, 1);
    const T* in = x + row * count;
    T* out = y + row * pitch;
    for (int64_t i = 0; i < plan.points; ++i)
      signal.data.set(i, is_paired ? Complex<T>{in[2 * i], in[2 * i + 1]} : Complex<T>{in[i], 0});
    find_spectra<T>(plan, signal);
    for (int64_t i = 0; i < found; ++i) out[2 * i] = signal.data.real[i], out[2 * i + 1] = signal.data.imaginary[i];
  }
  // The upper half of a real signal's spectrum mirrors the lower.
  for (T* out = y; out < y + rows * pitch; out += pitch) {
    for (int64_t i = found; i < plan.bins; ++i)
      out[2 * i] = out[2 * (plan.n - i)], out[2 * i + 1] = -out[2 * (plan.n - i) + 1];
  }
}
