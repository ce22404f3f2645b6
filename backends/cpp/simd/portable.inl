// The vector types in plain C++, which also says what each operation means. The instruction set's row in
// machines.py gives `kLanes` and the sizes of the tiles.

struct Vec {
  float lane[kLanes];
};

template <class F>
NN2CODE_INLINE Vec each_lane(F f) {
  return {{f(0), f(1), f(2), f(3)}};
}

NN2CODE_INLINE Vec splat(float x) { return {{x, x, x, x}}; }
NN2CODE_INLINE Vec load(const float* p) { return {{p[0], p[1], p[2], p[3]}}; }
NN2CODE_INLINE Vec load(const Float16* p) {
  return each_lane([&](int i) { return p[i].widen(); });
}
NN2CODE_INLINE Vec load(const BFloat16* p) {
  BFloat16 copy[kLanes];  // transposes read any 16 bits with this
  std::memcpy(copy, p, sizeof copy);
  return each_lane([&](int i) { return copy[i].widen(); });
}
// Only the first `n` lanes touch memory. The others load as zero.
NN2CODE_INLINE Vec load(const float* p, int n) {
  return each_lane([&](int i) { return i < n ? p[i] : 0.0f; });
}
NN2CODE_INLINE void store(float* p, Vec x) { std::memcpy(p, x.lane, sizeof x); }
NN2CODE_INLINE void store(float* p, Vec x, int n) {
  p[0] = x.lane[0];
  if (n > 1) p[1] = x.lane[1];
  if (n > 2) p[2] = x.lane[2];
  if (n > 3) p[3] = x.lane[3];
}
NN2CODE_INLINE void prefetch(uintptr_t) {}

NN2CODE_INLINE Vec operator+(Vec a, Vec b) {
  return each_lane([&](int i) { return a.lane[i] + b.lane[i]; });
}
NN2CODE_INLINE Vec operator-(Vec a, Vec b) {
  return each_lane([&](int i) { return a.lane[i] - b.lane[i]; });
}
NN2CODE_INLINE Vec operator*(Vec a, Vec b) {
  return each_lane([&](int i) { return a.lane[i] * b.lane[i]; });
}
NN2CODE_INLINE Vec operator/(Vec a, Vec b) {
  return each_lane([&](int i) { return a.lane[i] / b.lane[i]; });
}
NN2CODE_INLINE Vec fma(Vec a, Vec b, Vec c) { return a * b + c; }
// For the sums of a tile. The x86 sets spell out the instruction for GCC, which else reorders them until they spill.
NN2CODE_INLINE void add_product(Vec& sum, Vec a, Vec b) { sum = fma(a, b, sum); }
NN2CODE_INLINE Vec sqrt(Vec x) {
  return each_lane([&](int i) { return std::sqrt(x.lane[i]); });
}
NN2CODE_INLINE Vec abs(Vec x) {
  return each_lane([&](int i) { return std::fabs(x.lane[i]); });
}

// `a < b ? yes : no`
NN2CODE_INLINE Vec if_less(Vec a, Vec b, Vec yes, Vec no) {
  return each_lane([&](int i) { return a.lane[i] < b.lane[i] ? yes.lane[i] : no.lane[i]; });
}
// A NaN in `x` comes through. `bound` is never NaN.
NN2CODE_INLINE Vec at_least(Vec x, Vec bound) { return if_less(x, bound, bound, x); }
NN2CODE_INLINE Vec at_most(Vec x, Vec bound) { return if_less(bound, x, bound, x); }
// A NaN in `x` is skipped. `best` is never NaN.
NN2CODE_INLINE Vec best_of(Vec best, Vec x) { return if_less(best, x, x, best); }

// To the nearest whole number, for small numbers.
NN2CODE_INLINE Vec round_small(Vec x) { return (x + splat(0x1.8p23f)) - splat(0x1.8p23f); }
// 2 to the power of a whole number from -126 to 127; 0 for -127, and infinity for 128.
NN2CODE_INLINE Vec power_of_two(Vec n) {
  return each_lane([&](int i) { return same_bits<float>(same_bits<uint32_t>(n.lane[i] + (0x1p23f + 127)) << 23); });
}
// For a whole number from -200 to 200. The result may be subnormal, or infinite.
NN2CODE_INLINE Vec times_power_of_two(Vec x, Vec n) {
  const Vec half = round_small(n * splat(0.5f));
  return x * power_of_two(half) * power_of_two(n - half);
}
// To the nearest whole number, with halves to even.
NN2CODE_INLINE Vec round(Vec x) {
  const Vec size = abs(x), whole = splat(0x1p23f), rounded = if_less(size, whole, (size + whole) - whole, size);
  return each_lane([&](int i) { return std::copysign(rounded.lane[i], x.lane[i]); });
}
NN2CODE_INLINE void take_square_roots(double (&x)[kLanes]) {
  for (double& each : x) each = std::sqrt(each);
}

NN2CODE_INLINE float sum_of_lanes(Vec x) { return (x.lane[0] + x.lane[2]) + (x.lane[1] + x.lane[3]); }
// Lane i is the sum of the lanes of vector i.
NN2CODE_INLINE Vec sum_each(const Vec (&x)[kLanes]) {
  return each_lane([&](int i) { return sum_of_lanes(x[i]); });
}
// No lane is NaN.
NN2CODE_INLINE float max_of_lanes(Vec x) {
  float best = x.lane[0];
  for (float lane : x.lane) best = lane > best ? lane : best;
  return best;
}
NN2CODE_INLINE Vec if_equal(Vec a, Vec b, Vec yes, Vec no) {
  return each_lane([&](int i) { return a.lane[i] == b.lane[i] ? yes.lane[i] : no.lane[i]; });
}
NN2CODE_INLINE bool all_less(Vec a, Vec b) {
  return a.lane[0] < b.lane[0] && a.lane[1] < b.lane[1] && a.lane[2] < b.lane[2] && a.lane[3] < b.lane[3];
}
NN2CODE_INLINE void store(Float16* p, Vec x) {
  for (int i = 0; i < kLanes; ++i) p[i] = Float16::narrow(x.lane[i]);
}
// A product that the compiler may not fuse with the sum that follows.
NN2CODE_INLINE Vec unfused(Vec x) {
#if defined(__FP_FAST_FMAF) || defined(__FMA__) || defined(__ARM_FEATURE_FMA)
  for (float& lane : x.lane) lane = NN2CODE_NAMESPACE::unfused(lane);
#endif
  return x;
}
// Four floats of each row become four rows, which are stored in order.
NN2CODE_INLINE void transpose_4x4(const float* const (&rows)[4], float* to, int64_t stride) {
  for (int i = 0; i < 4; ++i) store(to + i * stride, each_lane([&](int k) { return rows[k][i]; }));
}
// Lane k of vector i changes places with lane i of vector k.
NN2CODE_INLINE void transpose_lanes(Vec (&x)[kLanes]) {
  const Vec old[] = {x[0], x[1], x[2], x[3]};
  NN2CODE_UNROLL
  for (int i = 0; i < kLanes; ++i) x[i] = each_lane([&](int k) { return old[k].lane[i]; });
}
// Those of `a`, and then those of `b`.
NN2CODE_INLINE Vec even_lanes(Vec a, Vec b) { return {{a.lane[0], a.lane[2], b.lane[0], b.lane[2]}}; }

// Integers.

// The rows of sums that an integer product keeps in registers, and how many vectors a depthwise filter spans.
constexpr int kProductRows = 4, kByteRows = 4, kDepthwiseVectors = 2;

struct Ints {
  int32_t lane[kLanes];
};
// Two 16-bit numbers in each lane.
struct Pairs {
  int16_t half[2 * kLanes];
};
// As many bytes as four `Ints` have lanes.
struct Bytes {
  uint8_t lane[4 * kLanes];
};

template <class F>
NN2CODE_INLINE Ints each_int(F f) {
  return {
      {static_cast<int32_t>(f(0)), static_cast<int32_t>(f(1)), static_cast<int32_t>(f(2)), static_cast<int32_t>(f(3))}};
}
template <class F>
NN2CODE_INLINE Bytes each_byte(F f) {
  Bytes y;
  for (int i = 0; i < 4 * kLanes; ++i) y.lane[i] = static_cast<uint8_t>(f(i));
  return y;
}
template <class T>
NN2CODE_INLINE T read(const void* p) {
  T x;
  std::memcpy(&x, p, sizeof x);
  return x;
}

NN2CODE_INLINE Ints ints(int32_t x) { return {{x, x, x, x}}; }
NN2CODE_INLINE Ints load(const int32_t* p) { return read<Ints>(p); }
NN2CODE_INLINE Ints load(const int8_t* p) { return {{p[0], p[1], p[2], p[3]}}; }
NN2CODE_INLINE Ints load(const uint8_t* p) { return {{p[0], p[1], p[2], p[3]}}; }
NN2CODE_INLINE void store(int32_t* p, Ints x) { std::memcpy(p, &x, sizeof x); }

// These wrap around.
NN2CODE_INLINE Ints operator+(Ints a, Ints b) {
  return each_int([&](int i) { return int64_t{a.lane[i]} + b.lane[i]; });
}
NN2CODE_INLINE Ints operator-(Ints a, Ints b) {
  return each_int([&](int i) { return int64_t{a.lane[i]} - b.lane[i]; });
}
NN2CODE_INLINE Ints operator*(Ints a, Ints b) {
  return each_int([&](int i) { return int64_t{a.lane[i]} * b.lane[i]; });
}
// A shift has the same count in all lanes.
NN2CODE_INLINE Ints operator<<(Ints a, Ints n) {
  return each_int([&](int i) { return static_cast<uint32_t>(a.lane[i]) << n.lane[i]; });
}
NN2CODE_INLINE Ints operator>>(Ints a, Ints n) {
  return each_int([&](int i) { return a.lane[i] >> n.lane[i]; });
}
NN2CODE_INLINE Ints operator&(Ints a, Ints b) {
  return each_int([&](int i) { return a.lane[i] & b.lane[i]; });
}
NN2CODE_INLINE Ints larger(Ints a, Ints b) {
  return each_int([&](int i) { return most(a.lane[i], b.lane[i]); });
}
NN2CODE_INLINE int32_t largest_lane(Ints x) {
  return static_cast<int32_t>(most(most(x.lane[0], x.lane[1]), most(x.lane[2], x.lane[3])));
}

NN2CODE_INLINE Vec to_floats(Ints x) {
  return each_lane([&](int i) { return static_cast<float>(x.lane[i]); });
}
// These two take numbers that fit. Halves go to even.
NN2CODE_INLINE Ints truncated(Vec x) {
  return each_int([&](int i) { return x.lane[i]; });
}
NN2CODE_INLINE Ints nearest(Vec x) {
  return each_int([&](int i) { return std::nearbyint(x.lane[i]); });
}
NN2CODE_INLINE Ints bits_of(Vec x) { return read<Ints>(&x); }
NN2CODE_INLINE Vec from_bits(Ints x) { return read<Vec>(&x); }
NN2CODE_INLINE void store_low_bytes(uint8_t* p, Ints x) {
  for (int i = 0; i < kLanes; ++i) p[i] = static_cast<uint8_t>(x.lane[i]);
}
// The three low bytes of each lane, side by side. It may write as far as `store` does.
NN2CODE_INLINE void store_triples(uint8_t* p, Ints x) {
  for (int i = 0; i < 3 * kLanes; ++i) p[i] = static_cast<uint8_t>(x.lane[i / 3] >> i % 3 * 8);
}

// The rule "twice" for a multiplier `q * 2^(e - 31)`. Without `Full`, `e` must be negative, and results below
// zero may be one too high.
struct Twice {
  Ints q, e;
};
NN2CODE_INLINE Twice prepare_twice(Ints q, Ints e) { return {q, e}; }
template <bool Full>
NN2CODE_INLINE Ints scale(Ints x, const Twice& m) {
  return each_int([&](int i) { return scale_twice(x.lane[i], {m.q.lane[i], m.e.lane[i]}); });
}
// The same by a quicker way, for results that will be narrowed to bytes. They hold if `sureness`, which starts with all
// bits set, `is_sure` afterwards.
template <bool Full>
NN2CODE_INLINE Ints estimate(Ints x, const Twice& m, Ints&) {
  return scale<Full>(x, m);
}
NN2CODE_INLINE bool is_sure(Ints) { return true; }
// The rule "once", for multipliers below one.
NN2CODE_INLINE Ints scale(Ints x, const double* m) {
  return each_int([&](int i) { return round_away(x.lane[i] * m[i]); });
}

NN2CODE_INLINE Pairs load_pairs(const void* p) { return read<Pairs>(p); }
NN2CODE_INLINE void store(void* p, Pairs x) { std::memcpy(p, &x, sizeof x); }
NN2CODE_INLINE Pairs splat_items(const int16_t* p) { return {{p[0], p[1], p[0], p[1], p[0], p[1], p[0], p[1]}}; }
NN2CODE_INLINE Pairs pair_up(Ints a, Ints b) {
  Pairs y;
  for (int i = 0; i < 2 * kLanes; ++i) y.half[i] = static_cast<int16_t>((i % 2 ? b : a).lane[i / 2]);
  return y;
}
template <class T>
NN2CODE_INLINE Pairs pair_up(const T* a, const T* b) {
  return pair_up(load(a), load(b));
}
NN2CODE_INLINE Pairs operator+(Pairs a, Pairs b) {
  for (int i = 0; i < 2 * kLanes; ++i) a.half[i] = static_cast<int16_t>(a.half[i] + b.half[i]);
  return a;
}
NN2CODE_INLINE Pairs operator-(Pairs a, Pairs b) {
  for (int i = 0; i < 2 * kLanes; ++i) a.half[i] = static_cast<int16_t>(a.half[i] - b.half[i]);
  return a;
}
// Neighbouring bytes, which `store` writes back in their order.
template <class T>
NN2CODE_INLINE Pairs widened(const T* p) {
  return {{p[0], p[1], p[2], p[3], p[4], p[5], p[6], p[7]}};
}
// Each lane of `p` has four bytes; these are its first two and its last two.
NN2CODE_INLINE void split_fours(const int8_t* p, Pairs& first, Pairs& second) {
  for (int i = 0; i < 2 * kLanes; ++i) {
    first.half[i] = p[i + i / 2 * 2];
    second.half[i] = p[i + i / 2 * 2 + 2];
  }
}
NN2CODE_INLINE Ints dot(Ints sum, Pairs a, Pairs b) {
  return sum + each_int([&](int i) { return a.half[2 * i] * b.half[2 * i] + a.half[2 * i + 1] * b.half[2 * i + 1]; });
}
// Sixteen bytes.
template <class T>
NN2CODE_INLINE void widen_16(const T* from, int16_t* to) {
  T copy[16];
  std::memcpy(copy, from, 16);
  for (int i = 0; i < 16; ++i) to[i] = copy[i];
}

NN2CODE_INLINE Bytes bytes(int x) {
  return each_byte([&](int) { return x; });
}
NN2CODE_INLINE Bytes load_bytes(const void* p) { return read<Bytes>(p); }
NN2CODE_INLINE void store(void* p, Bytes x) { std::memcpy(p, &x, sizeof x); }
// Part `Part` of `Parts` equal ones, or its first `count` bytes.
template <int Parts, int Part>
NN2CODE_INLINE void store_part(uint8_t* p, Bytes x) {
  std::memcpy(p, x.lane + Part * (sizeof x / Parts), sizeof x / Parts);
}
template <int Parts, int Part>
NN2CODE_INLINE void store_part(uint8_t* p, Bytes x, int count) {
  copy_few<16 / Parts>(p, x.lane + Part * (sizeof x / Parts), count);
}
NN2CODE_INLINE Bytes operator^(Bytes a, Bytes b) {
  return each_byte([&](int i) { return a.lane[i] ^ b.lane[i]; });
}
// These two take the bytes as signed.
NN2CODE_INLINE Bytes larger(Bytes a, Bytes b) {
  return each_byte([&](int i) { return most(static_cast<int8_t>(a.lane[i]), static_cast<int8_t>(b.lane[i])); });
}
NN2CODE_INLINE Bytes smaller(Bytes a, Bytes b) {
  return each_byte([&](int i) { return least(static_cast<int8_t>(a.lane[i]), static_cast<int8_t>(b.lane[i])); });
}
// Adds `zero`, whose halves are all equal, and saturates to signed bytes.
NN2CODE_INLINE Bytes narrow(const Ints (&x)[4], Pairs zero) {
  return each_byte([&](int i) { return within(int64_t{x[i / kLanes].lane[i % kLanes]} + zero.half[0], -128, 127); });
}
// Clamps to between 0 and `range`, which is unsigned, and adds `zero`.
NN2CODE_INLINE Bytes narrow_positive(const Ints (&x)[4], Bytes range, Bytes zero) {
  return each_byte([&](int i) { return within(x[i / kLanes].lane[i % kLanes], 0, range.lane[i]) + zero.lane[i]; });
}
// A table of 256 bytes.
NN2CODE_INLINE Bytes look_up(Bytes x, const uint8_t* table) {
  return each_byte([&](int i) { return table[x.lane[i]]; });
}

NN2CODE_INLINE Bytes low_nibbles(Bytes x) {
  return each_byte([&](int i) { return x.lane[i] & 15; });
}
NN2CODE_INLINE Bytes high_nibbles(Bytes x) {
  return each_byte([&](int i) { return x.lane[i] >> 4; });
}
// The same four in each lane.
NN2CODE_INLINE Bytes four_bytes(const int8_t* p) {
  return each_byte([&](int i) { return p[i % 4]; });
}
// Each lane's sum of nibbles times signed bytes. It may be added to eight times, so 16 bits hold each half of a lane.
struct NibbleSum {
  int16_t part[4 * kLanes];
};
NN2CODE_INLINE NibbleSum no_nibbles() { return {}; }
NN2CODE_INLINE NibbleSum add_nibbles(NibbleSum sum, Bytes nibbles, Bytes x) {
  for (int i = 0; i < 4 * kLanes; ++i) {
    sum.part[i] = static_cast<int16_t>(sum.part[i] + nibbles.lane[i] * static_cast<int8_t>(x.lane[i]));
  }
  return sum;
}
NN2CODE_INLINE Ints sum_of_nibbles(NibbleSum x) {
  return each_int([&](int i) { return x.part[4 * i] + x.part[4 * i + 1] + x.part[4 * i + 2] + x.part[4 * i + 3]; });
}

// The type of the bytes whose products with signed ones the processor adds up in fours. Here there is none.
using DotByte = void;
