// The vector types for WebAssembly, with or without its relaxed instructions. portable.inl says what each operation
// means. Of the relaxed ones, only those are used whose result is right however an engine takes its freedom.

struct Vec {
  v128_t v;
};

NN2CODE_INLINE Vec splat(float x) { return {wasm_f32x4_splat(x)}; }
NN2CODE_INLINE Vec load(const float* p) { return {wasm_v128_load(p)}; }
NN2CODE_INLINE Vec load(const Float16* p) {
  const v128_t raised = wasm_i32x4_shl(wasm_u32x4_load16x4(p), 16);
  const v128_t rest = wasm_u32x4_shr(wasm_v128_and(raised, wasm_i32x4_splat(INT32_MAX)), 3);
  const v128_t bias = wasm_i32x4_splat(112 << 23), least_normal = wasm_i32x4_splat(113 << 23);
  const v128_t is_special = wasm_i32x4_gt(rest, wasm_i32x4_splat((31 << 23) - 1));
  const v128_t normal = wasm_i32x4_add(wasm_i32x4_add(rest, bias), wasm_v128_and(is_special, bias));
  const v128_t small = wasm_f32x4_sub(wasm_i32x4_add(rest, least_normal), least_normal);
  const v128_t size = wasm_v128_bitselect(small, normal, wasm_i32x4_lt(rest, wasm_i32x4_splat(1 << 23)));
  return {wasm_v128_or(size, wasm_v128_and(raised, wasm_i32x4_splat(INT32_MIN)))};
}
NN2CODE_INLINE Vec load(const BFloat16* p) { return {wasm_i32x4_shl(wasm_u32x4_load16x4(p), 16)}; }
NN2CODE_INLINE Vec load(const float* p, int n) {
  if (n == kLanes) return load(p);
  const v128_t x = n > 1 ? wasm_v128_load64_zero(p) : wasm_v128_load32_zero(p);
  return {n > 2 ? wasm_v128_load32_lane(p + 2, x, 2) : x};
}
NN2CODE_INLINE void store(float* p, Vec x) { wasm_v128_store(p, x.v); }
NN2CODE_INLINE void store(float* p, Vec x, int n) {
  if (n == kLanes) return store(p, x);
  n > 1 ? wasm_v128_store64_lane(p, x.v, 0) : wasm_v128_store32_lane(p, x.v, 0);
  if (n > 2) wasm_v128_store32_lane(p + 2, x.v, 2);
}
NN2CODE_INLINE void prefetch(uintptr_t) {}

NN2CODE_INLINE Vec operator+(Vec a, Vec b) { return {wasm_f32x4_add(a.v, b.v)}; }
NN2CODE_INLINE Vec operator-(Vec a, Vec b) { return {wasm_f32x4_sub(a.v, b.v)}; }
NN2CODE_INLINE Vec operator*(Vec a, Vec b) { return {wasm_f32x4_mul(a.v, b.v)}; }
NN2CODE_INLINE Vec operator/(Vec a, Vec b) { return {wasm_f32x4_div(a.v, b.v)}; }
#ifdef __wasm_relaxed_simd__
NN2CODE_INLINE Vec fma(Vec a, Vec b, Vec c) { return {wasm_f32x4_relaxed_madd(a.v, b.v, c.v)}; }
NN2CODE_INLINE v128_t choose(v128_t mask, v128_t yes, v128_t no) {
  return wasm_i32x4_relaxed_laneselect(yes, no, mask);
}
#else
NN2CODE_INLINE Vec fma(Vec a, Vec b, Vec c) { return a * b + c; }
NN2CODE_INLINE v128_t choose(v128_t mask, v128_t yes, v128_t no) { return wasm_v128_bitselect(yes, no, mask); }
#endif
NN2CODE_INLINE void add_product(Vec& sum, Vec a, Vec b) { sum = fma(a, b, sum); }
NN2CODE_INLINE Vec sqrt(Vec x) { return {wasm_f32x4_sqrt(x.v)}; }
NN2CODE_INLINE Vec abs(Vec x) { return {wasm_f32x4_abs(x.v)}; }

NN2CODE_INLINE Vec if_less(Vec a, Vec b, Vec yes, Vec no) { return {choose(wasm_f32x4_lt(a.v, b.v), yes.v, no.v)}; }
NN2CODE_INLINE Vec at_least(Vec x, Vec bound) { return {wasm_f32x4_pmax(x.v, bound.v)}; }
NN2CODE_INLINE Vec at_most(Vec x, Vec bound) { return {wasm_f32x4_pmin(x.v, bound.v)}; }
NN2CODE_INLINE Vec best_of(Vec best, Vec x) { return {wasm_f32x4_pmax(best.v, x.v)}; }

NN2CODE_INLINE Vec round_small(Vec x) { return {wasm_f32x4_nearest(x.v)}; }
NN2CODE_INLINE Vec power_of_two(Vec n) { return {wasm_i32x4_shl((n + splat(0x1p23f + 127)).v, 23)}; }

NN2CODE_INLINE v128_t swap_halves(v128_t x) { return wasm_i32x4_shuffle(x, x, 2, 3, 0, 1); }
NN2CODE_INLINE v128_t swap_neighbours(v128_t x) { return wasm_i32x4_shuffle(x, x, 1, 0, 3, 2); }
NN2CODE_INLINE v128_t even_lanes(v128_t a, v128_t b) { return wasm_i32x4_shuffle(a, b, 0, 2, 4, 6); }
NN2CODE_INLINE v128_t odd_lanes(v128_t a, v128_t b) { return wasm_i32x4_shuffle(a, b, 1, 3, 5, 7); }
NN2CODE_INLINE Vec add_neighbours(Vec a, Vec b) { return Vec{even_lanes(a.v, b.v)} + Vec{odd_lanes(a.v, b.v)}; }
NN2CODE_INLINE Vec times_power_of_two(Vec x, Vec n) {
  const Vec half = round_small(n * splat(0.5f));
  return x * power_of_two(half) * power_of_two(n - half);
}
NN2CODE_INLINE Vec round(Vec x) { return {wasm_f32x4_nearest(x.v)}; }
NN2CODE_INLINE void take_square_roots(double (&x)[kLanes]) {
  for (int i = 0; i < kLanes; i += 2) wasm_v128_store(x + i, wasm_f64x2_sqrt(wasm_v128_load(x + i)));
}

NN2CODE_INLINE float sum_of_lanes(Vec x) {
  x = x + Vec{swap_halves(x.v)};
  return wasm_f32x4_extract_lane((x + Vec{swap_neighbours(x.v)}).v, 0);
}
NN2CODE_INLINE Vec sum_each(const Vec (&x)[kLanes]) {
  return add_neighbours(add_neighbours(x[0], x[1]), add_neighbours(x[2], x[3]));
}
NN2CODE_INLINE float max_of_lanes(Vec x) {
  x = best_of(x, {swap_halves(x.v)});
  return wasm_f32x4_extract_lane(best_of(x, {swap_neighbours(x.v)}).v, 0);
}
NN2CODE_INLINE Vec if_equal(Vec a, Vec b, Vec yes, Vec no) { return {choose(wasm_f32x4_eq(a.v, b.v), yes.v, no.v)}; }
NN2CODE_INLINE bool all_less(Vec a, Vec b) { return wasm_i32x4_all_true(wasm_f32x4_lt(a.v, b.v)); }
NN2CODE_INLINE void store(Float16* p, Vec x) {
  float lanes[kLanes];
  store(lanes, x);
  for (int i = 0; i < kLanes; ++i) p[i] = Float16::narrow(lanes[i]);
}
NN2CODE_INLINE Vec unfused(Vec x) { return x; }  // an engine never fuses by itself
NN2CODE_INLINE void transpose_4x4(const float* const (&rows)[4], float* to, int64_t stride) {
  const v128_t a = wasm_v128_load(rows[0]), b = wasm_v128_load(rows[1]);
  const v128_t c = wasm_v128_load(rows[2]), d = wasm_v128_load(rows[3]);
  const v128_t low[] = {wasm_i32x4_shuffle(a, b, 0, 4, 1, 5), wasm_i32x4_shuffle(c, d, 0, 4, 1, 5)};
  const v128_t high[] = {wasm_i32x4_shuffle(a, b, 2, 6, 3, 7), wasm_i32x4_shuffle(c, d, 2, 6, 3, 7)};
  wasm_v128_store(to, wasm_i64x2_shuffle(low[0], low[1], 0, 2));
  wasm_v128_store(to + stride, wasm_i64x2_shuffle(low[0], low[1], 1, 3));
  wasm_v128_store(to + 2 * stride, wasm_i64x2_shuffle(high[0], high[1], 0, 2));
  wasm_v128_store(to + 3 * stride, wasm_i64x2_shuffle(high[0], high[1], 1, 3));
}
NN2CODE_INLINE void transpose_lanes(Vec (&x)[kLanes]) {
  for (int round = 0; round < 2; ++round) {
    const v128_t a = x[0].v, b = x[1].v, c = x[2].v, d = x[3].v;
    x[0].v = wasm_i32x4_shuffle(a, c, 0, 4, 1, 5), x[1].v = wasm_i32x4_shuffle(a, c, 2, 6, 3, 7);
    x[2].v = wasm_i32x4_shuffle(b, d, 0, 4, 1, 5), x[3].v = wasm_i32x4_shuffle(b, d, 2, 6, 3, 7);
  }
}
NN2CODE_INLINE Vec even_lanes(Vec a, Vec b) { return {wasm_i32x4_shuffle(a.v, b.v, 0, 2, 4, 6)}; }

// Integers.

constexpr int kProductRows = 4, kByteRows = 4, kDepthwiseVectors = 2;

struct Ints {
  v128_t v;
};
struct Pairs {
  v128_t v;
};
struct Bytes {
  v128_t v;
};

NN2CODE_INLINE v128_t widen(v128_t x, const int8_t*) { return wasm_i16x8_extend_low_i8x16(x); }
NN2CODE_INLINE v128_t widen(v128_t x, const uint8_t*) { return wasm_u16x8_extend_low_u8x16(x); }
NN2CODE_INLINE v128_t interleave_bytes(v128_t a, v128_t b) {
  return wasm_i8x16_shuffle(a, b, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
}

NN2CODE_INLINE Ints ints(int32_t x) { return {wasm_i32x4_splat(x)}; }
NN2CODE_INLINE Ints load(const int32_t* p) { return {wasm_v128_load(p)}; }
NN2CODE_INLINE Ints load(const int8_t* p) { return {wasm_i32x4_extend_low_i16x8(widen(wasm_v128_load32_zero(p), p))}; }
NN2CODE_INLINE Ints load(const uint8_t* p) { return {wasm_u32x4_extend_low_u16x8(widen(wasm_v128_load32_zero(p), p))}; }
NN2CODE_INLINE void store(int32_t* p, Ints x) { wasm_v128_store(p, x.v); }

NN2CODE_INLINE Ints operator+(Ints a, Ints b) { return {wasm_i32x4_add(a.v, b.v)}; }
NN2CODE_INLINE Ints operator-(Ints a, Ints b) { return {wasm_i32x4_sub(a.v, b.v)}; }
NN2CODE_INLINE Ints operator*(Ints a, Ints b) { return {wasm_i32x4_mul(a.v, b.v)}; }
NN2CODE_INLINE Ints operator<<(Ints a, Ints n) { return {wasm_i32x4_shl(a.v, wasm_u32x4_extract_lane(n.v, 0))}; }
NN2CODE_INLINE Ints operator>>(Ints a, Ints n) { return {wasm_i32x4_shr(a.v, wasm_u32x4_extract_lane(n.v, 0))}; }
NN2CODE_INLINE Ints operator&(Ints a, Ints b) { return {wasm_v128_and(a.v, b.v)}; }
NN2CODE_INLINE Ints larger(Ints a, Ints b) { return {wasm_i32x4_max(a.v, b.v)}; }
NN2CODE_INLINE int32_t largest_lane(Ints x) {
  x = larger(x, {swap_halves(x.v)});
  return wasm_i32x4_extract_lane(larger(x, {swap_neighbours(x.v)}).v, 0);
}

NN2CODE_INLINE Vec to_floats(Ints x) { return {wasm_f32x4_convert_i32x4(x.v)}; }
NN2CODE_INLINE Ints truncated(Vec x) { return {wasm_i32x4_trunc_sat_f32x4(x.v)}; }
NN2CODE_INLINE Ints nearest(Vec x) { return truncated(round_small(x)); }
NN2CODE_INLINE Ints bits_of(Vec x) { return {x.v}; }
NN2CODE_INLINE Vec from_bits(Ints x) { return {x.v}; }
NN2CODE_INLINE void store_low_bytes(uint8_t* p, Ints x) {
  wasm_v128_store32_lane(p, wasm_i8x16_shuffle(x.v, x.v, 0, 4, 8, 12, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0), 0);
}
NN2CODE_INLINE void store_triples(uint8_t* p, Ints x) {
  wasm_v128_store(p, wasm_i8x16_shuffle(x.v, x.v, 0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14, 0, 0, 0, 0));
}

// Lanes cannot be shifted by counts of their own, so shifts are products with powers of two.
struct Twice {
  Ints q, before, after, half, has_after;
  Vec multiplier, nudge;  // for `estimate`
};
NN2CODE_INLINE Vec exact_power(Ints n) { return from_bits((n + ints(127)) << ints(23)); }
NN2CODE_INLINE Ints whole_power(Ints n) { return {wasm_u32x4_trunc_sat_f32x4(exact_power(n).v)}; }
NN2CODE_INLINE Twice prepare_twice(Ints q, Ints e) {
  const Ints right = larger(ints(0) - e, ints(0)), has_after = {wasm_i32x4_lt(e.v, ints(0).v)};
  // A shift to the left may wrap around, so such a lane is made to look unsure.
  const Ints shifts_left = {wasm_i32x4_gt(e.v, ints(0).v)};
  const Vec multiplier = to_floats(q) * exact_power(e - ints(31));
  const Vec nudge = from_bits(bits_of(exact_power(e - ints(1))) & has_after);
  return {q,
          whole_power(e + right),
          whole_power(ints(31) - right),
          whole_power(right - ints(1)),
          has_after,
          {wasm_v128_andnot(multiplier.v, shifts_left.v)},
          {choose(shifts_left.v, splat(0.5f).v, nudge.v)}};
}
// Bits 31 to 62 of each product.
NN2CODE_INLINE Ints upper_bits(v128_t low, v128_t high) {
  return {odd_lanes(wasm_i64x2_add(low, low), wasm_i64x2_add(high, high))};
}
template <bool Full>
NN2CODE_INLINE Ints scale(Ints x, const Twice& m) {
  if (Full) x = x * m.before;
  const v128_t half = wasm_i64x2_splat(1 << 30);
  const Ints high = upper_bits(wasm_i64x2_add(wasm_i64x2_extmul_low_i32x4(x.v, m.q.v), half),
                               wasm_i64x2_add(wasm_i64x2_extmul_high_i32x4(x.v, m.q.v), half));
  const v128_t size = (Ints{wasm_i32x4_abs(high.v)} + m.half).v;
  const Ints shifted =
      upper_bits(wasm_u64x2_extmul_low_u32x4(size, m.after.v), wasm_u64x2_extmul_high_u32x4(size, m.after.v));
  const Ints sign = high >> ints(31);
  return Ints{wasm_v128_xor(shifted.v, sign.v)} - sign;
}
// The same in floats, with 13 bits of fraction, for results that will be narrowed to bytes. Those bits are off by less
// than 2, so the result is exact unless they are near a step. Then a lane of `sureness` becomes 0.
template <bool Full>
NN2CODE_INLINE Ints estimate(Ints x, const Twice& m, Ints& sureness) {
  const Vec y = to_floats(x) * m.multiplier, origin = splat(1536.5f + 0x2p-13f);
  const Vec nudge = Full ? Vec{wasm_v128_xor(m.nudge.v, (x & ints(INT32_MIN)).v)} : m.nudge;
  const Ints fixed = bits_of(y + (origin + nudge));
  sureness.v = wasm_u32x4_min(sureness.v, (fixed & ints(0x1ffc)).v);
  return (fixed >> ints(13)) - (bits_of(splat(1536.0f)) >> ints(13));
}
NN2CODE_INLINE bool is_sure(Ints x) { return wasm_i32x4_all_true(x.v); }

NN2CODE_INLINE v128_t scale_half(v128_t x, const double* m) {
  const v128_t y = wasm_f64x2_mul(wasm_f64x2_convert_low_i32x4(x), wasm_v128_load(m));
  const v128_t half = wasm_v128_or(wasm_v128_and(y, wasm_f64x2_splat(-0.0)), wasm_f64x2_splat(kJustBelowHalf));
  return wasm_f64x2_add(wasm_f64x2_trunc(wasm_f64x2_add(y, half)), wasm_f64x2_splat(0x1.8p52));
}
NN2CODE_INLINE Ints scale(Ints x, const double* m) {
  return {even_lanes(scale_half(x.v, m), scale_half(swap_halves(x.v), m + 2))};
}

NN2CODE_INLINE Pairs load_pairs(const void* p) { return {wasm_v128_load(p)}; }
NN2CODE_INLINE void store(void* p, Pairs x) { wasm_v128_store(p, x.v); }
NN2CODE_INLINE Pairs splat_items(const int16_t* p) { return {wasm_v128_load32_splat(p)}; }
NN2CODE_INLINE Pairs pair_up(Ints a, Ints b) { return {wasm_v128_or((a & ints(0xffff)).v, (b << ints(16)).v)}; }
template <class T>
NN2CODE_INLINE Pairs pair_up(const T* a, const T* b) {
  return {widen(interleave_bytes(wasm_v128_load32_zero(a), wasm_v128_load32_zero(b)), a)};
}
NN2CODE_INLINE Pairs operator+(Pairs a, Pairs b) { return {wasm_i16x8_add(a.v, b.v)}; }
NN2CODE_INLINE Pairs operator-(Pairs a, Pairs b) { return {wasm_i16x8_sub(a.v, b.v)}; }
NN2CODE_INLINE Pairs widened(const int8_t* p) { return {wasm_i16x8_load8x8(p)}; }
NN2CODE_INLINE Pairs widened(const uint8_t* p) { return {wasm_u16x8_load8x8(p)}; }
NN2CODE_INLINE void split_fours(const int8_t* p, Pairs& first, Pairs& second) {
  const v128_t low = widened(p).v, high = widened(p + 8).v;
  first.v = even_lanes(low, high), second.v = odd_lanes(low, high);
}
NN2CODE_INLINE Ints dot(Ints sum, Pairs a, Pairs b) { return sum + Ints{wasm_i32x4_dot_i16x8(a.v, b.v)}; }
template <class T>
NN2CODE_INLINE void widen_16(const T* from, int16_t* to) {
  const Pairs low = widened(from), high = widened(from + 8);
  store(to, low), store(to + 8, high);
}

NN2CODE_INLINE Bytes bytes(int x) { return {wasm_i8x16_splat(static_cast<int8_t>(x))}; }
NN2CODE_INLINE Bytes load_bytes(const void* p) { return {wasm_v128_load(p)}; }
NN2CODE_INLINE void store(void* p, Bytes x) { wasm_v128_store(p, x.v); }
template <int Parts, int Part>
NN2CODE_INLINE void store_part(uint8_t* p, Bytes x) {
  if constexpr (Parts == 1) store(p, x);
  if constexpr (Parts == 2) wasm_v128_store64_lane(p, x.v, Part);
  if constexpr (Parts == 4) wasm_v128_store32_lane(p, x.v, Part);
}
template <int Parts, int Part>
NN2CODE_INLINE void store_part(uint8_t* p, Bytes x, int count) {
  uint8_t copy[16];
  store_part<Parts, Part>(copy, x);
  copy_few<16 / Parts>(p, copy, count);
}
NN2CODE_INLINE Bytes operator^(Bytes a, Bytes b) { return {wasm_v128_xor(a.v, b.v)}; }
NN2CODE_INLINE Bytes larger(Bytes a, Bytes b) { return {wasm_i8x16_max(a.v, b.v)}; }
NN2CODE_INLINE Bytes smaller(Bytes a, Bytes b) { return {wasm_i8x16_min(a.v, b.v)}; }
NN2CODE_INLINE Bytes narrow(const Ints (&x)[4], Pairs zero) {
  return {wasm_i8x16_narrow_i16x8(wasm_i16x8_add_sat(wasm_i16x8_narrow_i32x4(x[0].v, x[1].v), zero.v),
                                  wasm_i16x8_add_sat(wasm_i16x8_narrow_i32x4(x[2].v, x[3].v), zero.v))};
}
NN2CODE_INLINE Bytes narrow_positive(const Ints (&x)[4], Bytes range, Bytes zero) {
  const v128_t all =
      wasm_u8x16_narrow_i16x8(wasm_i16x8_narrow_i32x4(x[0].v, x[1].v), wasm_i16x8_narrow_i32x4(x[2].v, x[3].v));
  return {wasm_i8x16_add(wasm_u8x16_min(all, range.v), zero.v)};
}
// Sixteen swizzles would take longer than this.
NN2CODE_INLINE Bytes look_up(Bytes x, const uint8_t* table) {
  uint8_t lanes[16];
  store(lanes, x);
  NN2CODE_UNROLL
  for (uint8_t& lane : lanes) lane = table[lane];
  return load_bytes(lanes);
}

NN2CODE_INLINE Bytes low_nibbles(Bytes x) { return {wasm_v128_and(x.v, bytes(15).v)}; }
NN2CODE_INLINE Bytes high_nibbles(Bytes x) { return low_nibbles({wasm_u16x8_shr(x.v, 4)}); }
NN2CODE_INLINE Bytes four_bytes(const int8_t* p) { return {wasm_v128_load32_splat(p)}; }

#ifdef __wasm_relaxed_simd__
// This product is exact where one side has 7 bits.
using NibbleSum = Pairs;
NN2CODE_INLINE NibbleSum no_nibbles() { return {ints(0).v}; }
NN2CODE_INLINE NibbleSum add_nibbles(NibbleSum sum, Bytes nibbles, Bytes x) {
  return sum + Pairs{wasm_i16x8_relaxed_dot_i8x16_i7x16(x.v, nibbles.v)};
}
NN2CODE_INLINE Ints sum_of_nibbles(NibbleSum x) { return {wasm_i32x4_extadd_pairwise_i16x8(x.v)}; }
#else
// The even bytes and the odd ones are widened where they lie.
using NibbleSum = Ints;
NN2CODE_INLINE NibbleSum no_nibbles() { return ints(0); }
NN2CODE_INLINE NibbleSum add_nibbles(NibbleSum sum, Bytes nibbles, Bytes x) {
  const Pairs even = {wasm_i16x8_shr(wasm_i16x8_shl(x.v, 8), 8)}, odd = {wasm_i16x8_shr(x.v, 8)};
  return dot(dot(sum, even, {wasm_v128_and(nibbles.v, wasm_i16x8_splat(255))}), odd, {wasm_u16x8_shr(nibbles.v, 8)});
}
NN2CODE_INLINE Ints sum_of_nibbles(NibbleSum x) { return x; }
#endif

using DotByte = void;
