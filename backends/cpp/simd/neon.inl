// The vector types for 64-bit Arm, with or without its dot product. portable.inl says what each operation means.

struct Vec {
  float32x4_t v;
};

NN2CODE_INLINE Vec splat(float x) { return {vdupq_n_f32(x)}; }
NN2CODE_INLINE Vec load(const float* p) { return {vld1q_f32(p)}; }
NN2CODE_INLINE Vec load(const Float16* p) { return {vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(&p->bits)))}; }
NN2CODE_INLINE Vec load(const BFloat16* p) { return {vreinterpretq_f32_u32(vshll_n_u16(vld1_u16(&p->bits), 16))}; }
NN2CODE_INLINE Vec load(const float* p, int n) {
  if (n == kLanes) return load(p);
  float32x4_t x = vld1q_lane_f32(p, vdupq_n_f32(0), 0);
  if (n > 1) x = vld1q_lane_f32(p + 1, x, 1);
  if (n > 2) x = vld1q_lane_f32(p + 2, x, 2);
  return {x};
}
NN2CODE_INLINE void store(float* p, Vec x) { vst1q_f32(p, x.v); }
NN2CODE_INLINE void store(float* p, Vec x, int n) {
  if (n == kLanes) return store(p, x);
  vst1q_lane_f32(p, x.v, 0);
  if (n > 1) vst1q_lane_f32(p + 1, x.v, 1);
  if (n > 2) vst1q_lane_f32(p + 2, x.v, 2);
}
NN2CODE_INLINE void prefetch([[maybe_unused]] uintptr_t address) {
#ifdef NN2CODE_HAS_ASM
  __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);
#endif
}

NN2CODE_INLINE Vec operator+(Vec a, Vec b) { return {vaddq_f32(a.v, b.v)}; }
NN2CODE_INLINE Vec operator-(Vec a, Vec b) { return {vsubq_f32(a.v, b.v)}; }
NN2CODE_INLINE Vec operator*(Vec a, Vec b) { return {vmulq_f32(a.v, b.v)}; }
NN2CODE_INLINE Vec operator/(Vec a, Vec b) { return {vdivq_f32(a.v, b.v)}; }
NN2CODE_INLINE Vec fma(Vec a, Vec b, Vec c) { return {vfmaq_f32(c.v, a.v, b.v)}; }
NN2CODE_INLINE void add_product(Vec& sum, Vec a, Vec b) { sum = fma(a, b, sum); }
NN2CODE_INLINE Vec sqrt(Vec x) { return {vsqrtq_f32(x.v)}; }
NN2CODE_INLINE Vec abs(Vec x) { return {vabsq_f32(x.v)}; }

NN2CODE_INLINE Vec if_less(Vec a, Vec b, Vec yes, Vec no) { return {vbslq_f32(vcltq_f32(a.v, b.v), yes.v, no.v)}; }
NN2CODE_INLINE Vec at_least(Vec x, Vec bound) { return {vmaxq_f32(x.v, bound.v)}; }
NN2CODE_INLINE Vec at_most(Vec x, Vec bound) { return {vminq_f32(x.v, bound.v)}; }
NN2CODE_INLINE Vec best_of(Vec best, Vec x) { return {vmaxnmq_f32(best.v, x.v)}; }

NN2CODE_INLINE Vec round_small(Vec x) { return {vrndnq_f32(x.v)}; }
NN2CODE_INLINE Vec power_of_two(Vec n) {
  return {vreinterpretq_f32_u32(vshlq_n_u32(vreinterpretq_u32_f32((n + splat(0x1p23f + 127)).v), 23))};
}
NN2CODE_INLINE Vec times_power_of_two(Vec x, Vec n) {
  const Vec half = round_small(n * splat(0.5f));
  return x * power_of_two(half) * power_of_two(n - half);
}
NN2CODE_INLINE Vec round(Vec x) { return round_small(x); }
NN2CODE_INLINE void take_square_roots(double (&x)[kLanes]) {
  for (int i = 0; i < kLanes; i += 2) vst1q_f64(x + i, vsqrtq_f64(vld1q_f64(x + i)));
}

NN2CODE_INLINE float sum_of_lanes(Vec x) { return vaddvq_f32(x.v); }
NN2CODE_INLINE Vec sum_each(const Vec (&x)[kLanes]) {
  return {vpaddq_f32(vpaddq_f32(x[0].v, x[1].v), vpaddq_f32(x[2].v, x[3].v))};
}
NN2CODE_INLINE float max_of_lanes(Vec x) { return vmaxvq_f32(x.v); }
NN2CODE_INLINE Vec if_equal(Vec a, Vec b, Vec yes, Vec no) { return {vbslq_f32(vceqq_f32(a.v, b.v), yes.v, no.v)}; }
NN2CODE_INLINE bool all_less(Vec a, Vec b) { return vminvq_u32(vcltq_f32(a.v, b.v)) != 0; }
NN2CODE_INLINE void store(Float16* p, Vec x) { vst1_u16(&p->bits, vreinterpret_u16_f16(vcvt_f16_f32(x.v))); }
NN2CODE_INLINE Vec unfused(Vec x) {
  NN2CODE_PIN(x.v);
  return x;
}
NN2CODE_INLINE void transpose_4x4(const float* const (&rows)[4], float* to, int64_t stride) {
  const float32x4x2_t even = vzipq_f32(vld1q_f32(rows[0]), vld1q_f32(rows[2]));
  const float32x4x2_t odd = vzipq_f32(vld1q_f32(rows[1]), vld1q_f32(rows[3]));
  const float32x4x2_t low = vzipq_f32(even.val[0], odd.val[0]), high = vzipq_f32(even.val[1], odd.val[1]);
  vst1q_f32(to, low.val[0]), vst1q_f32(to + stride, low.val[1]);
  vst1q_f32(to + 2 * stride, high.val[0]), vst1q_f32(to + 3 * stride, high.val[1]);
}
NN2CODE_INLINE void transpose_lanes(Vec (&x)[kLanes]) {
  const float32x4x2_t even = vzipq_f32(x[0].v, x[2].v), odd = vzipq_f32(x[1].v, x[3].v);
  const float32x4x2_t low = vzipq_f32(even.val[0], odd.val[0]), high = vzipq_f32(even.val[1], odd.val[1]);
  x[0].v = low.val[0], x[1].v = low.val[1], x[2].v = high.val[0], x[3].v = high.val[1];
}
NN2CODE_INLINE Vec even_lanes(Vec a, Vec b) { return {vuzp1q_f32(a.v, b.v)}; }

// Integers.

constexpr int kProductRows = 4, kByteRows = 6, kDepthwiseVectors = 2;

struct Ints {
  int32x4_t v;
};
// The lanes' first numbers, then their second ones.
struct Pairs {
  int16x8_t v;
};
struct Bytes {
  int8x16_t v;
};

NN2CODE_INLINE int16x8_t widen(int8x8_t x, const int8_t*) { return vmovl_s8(x); }
NN2CODE_INLINE int16x8_t widen(int8x8_t x, const uint8_t*) {
  return vreinterpretq_s16_u16(vmovl_u8(vreinterpret_u8_s8(x)));
}
NN2CODE_INLINE int8x8_t read_twice_4(const void* a, const void* b) {
  return vreinterpret_s8_s32(vset_lane_s32(read_word(b), vdup_n_s32(read_word(a)), 1));
}

NN2CODE_INLINE Ints ints(int32_t x) { return {vdupq_n_s32(x)}; }
NN2CODE_INLINE Ints load(const int32_t* p) { return {vld1q_s32(p)}; }
NN2CODE_INLINE Ints load(const int8_t* p) { return {vmovl_s16(vget_low_s16(widen(read_twice_4(p, p), p)))}; }
NN2CODE_INLINE Ints load(const uint8_t* p) { return {vmovl_s16(vget_low_s16(widen(read_twice_4(p, p), p)))}; }
NN2CODE_INLINE void store(int32_t* p, Ints x) { vst1q_s32(p, x.v); }

NN2CODE_INLINE Ints operator+(Ints a, Ints b) { return {vaddq_s32(a.v, b.v)}; }
NN2CODE_INLINE Ints operator-(Ints a, Ints b) { return {vsubq_s32(a.v, b.v)}; }
NN2CODE_INLINE Ints operator*(Ints a, Ints b) { return {vmulq_s32(a.v, b.v)}; }
NN2CODE_INLINE Ints operator<<(Ints a, Ints n) { return {vshlq_s32(a.v, n.v)}; }
NN2CODE_INLINE Ints operator>>(Ints a, Ints n) { return {vshlq_s32(a.v, vnegq_s32(n.v))}; }
NN2CODE_INLINE Ints operator&(Ints a, Ints b) { return {vandq_s32(a.v, b.v)}; }
NN2CODE_INLINE Ints larger(Ints a, Ints b) { return {vmaxq_s32(a.v, b.v)}; }
NN2CODE_INLINE int32_t largest_lane(Ints x) { return vmaxvq_s32(x.v); }

NN2CODE_INLINE Vec to_floats(Ints x) { return {vcvtq_f32_s32(x.v)}; }
NN2CODE_INLINE Ints truncated(Vec x) { return {vcvtq_s32_f32(x.v)}; }
NN2CODE_INLINE Ints nearest(Vec x) { return {vcvtnq_s32_f32(x.v)}; }
NN2CODE_INLINE Ints bits_of(Vec x) { return {vreinterpretq_s32_f32(x.v)}; }
NN2CODE_INLINE Vec from_bits(Ints x) { return {vreinterpretq_f32_s32(x.v)}; }
NN2CODE_INLINE void store_low_bytes(uint8_t* p, Ints x) {
  const int16x4_t halves = vmovn_s32(x.v);
  const int32_t word = vget_lane_s32(vreinterpret_s32_s8(vmovn_s16(vcombine_s16(halves, halves))), 0);
  std::memcpy(p, &word, sizeof word);
}
NN2CODE_INLINE void store_triples(uint8_t* p, Ints x) {
  static constexpr uint8_t kOrder[] = {0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14, 0, 0, 0, 0};
  vst1q_u8(p, vqtbl1q_u8(vreinterpretq_u8_s32(x.v), vld1q_u8(kOrder)));
}

struct Twice {
  int32x4_t q, before, after;
};
NN2CODE_INLINE Twice prepare_twice(Ints q, Ints e) {
  return {q.v, vmaxq_s32(e.v, ints(0).v), vminq_s32(e.v, ints(0).v)};
}
template <bool Full>
NN2CODE_INLINE Ints scale(Ints x, const Twice& m) {
  int32x4_t y = vqrdmulhq_s32(Full ? vshlq_s32(x.v, m.before) : x.v, m.q);
  if (Full) y = vsraq_n_s32(y, vandq_s32(y, m.after), 31);  // the shift takes halves up, so negative ones start lower
  return {vrshlq_s32(y, m.after)};
}
template <bool Full>
NN2CODE_INLINE Ints estimate(Ints x, const Twice& m, Ints&) {
  return scale<Full>(x, m);
}
NN2CODE_INLINE bool is_sure(Ints) { return true; }
NN2CODE_INLINE int32x2_t scale_half(int32x2_t x, const double* m) {
  return vmovn_s64(vcvtaq_s64_f64(vmulq_f64(vcvtq_f64_s64(vmovl_s32(x)), vld1q_f64(m))));
}
NN2CODE_INLINE Ints scale(Ints x, const double* m) {
  return {vcombine_s32(scale_half(vget_low_s32(x.v), m), scale_half(vget_high_s32(x.v), m + 2))};
}

NN2CODE_INLINE Pairs load_pairs(const void* p) {
  return {vreinterpretq_s16_s8(vld1q_s8(static_cast<const int8_t*>(p)))};
}
NN2CODE_INLINE void store(void* p, Pairs x) { vst1q_s8(static_cast<int8_t*>(p), vreinterpretq_s8_s16(x.v)); }
// An instruction can read one lane for all, so a pair is not really repeated.
struct OnePair {
  int16x4_t v;
};
NN2CODE_INLINE OnePair splat_items(const int16_t* p) { return {vreinterpret_s16_s32(vdup_n_s32(read_word(p)))}; }
NN2CODE_INLINE Ints dot(Ints sum, OnePair a, Pairs b) {
  return {vmlal_high_lane_s16(vmlal_lane_s16(sum.v, vget_low_s16(b.v), a.v, 0), b.v, a.v, 1)};
}
NN2CODE_INLINE Pairs pair_up(Ints a, Ints b) {
  return {vuzp1q_s16(vreinterpretq_s16_s32(a.v), vreinterpretq_s16_s32(b.v))};
}
template <class T>
NN2CODE_INLINE Pairs pair_up(const T* a, const T* b) {
  return {widen(read_twice_4(a, b), a)};
}
NN2CODE_INLINE Pairs operator+(Pairs a, Pairs b) { return {vaddq_s16(a.v, b.v)}; }
NN2CODE_INLINE Pairs operator-(Pairs a, Pairs b) { return {vsubq_s16(a.v, b.v)}; }
template <class T>
NN2CODE_INLINE Pairs widened(const T* p) {
  return {widen(vld1_s8(reinterpret_cast<const int8_t*>(p)), p)};
}
NN2CODE_INLINE void split_fours(const int8_t* p, Pairs& first, Pairs& second) {
  static constexpr uint8_t kOrder[] = {0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
  const int8x16_t x = vqtbl1q_s8(vld1q_s8(p), vld1q_u8(kOrder));
  first.v = vmovl_s8(vget_low_s8(x));
  second.v = vmovl_high_s8(x);
}
NN2CODE_INLINE Ints dot(Ints sum, Pairs a, Pairs b) {
  return {vmlal_high_s16(vmlal_s16(sum.v, vget_low_s16(a.v), vget_low_s16(b.v)), a.v, b.v)};
}
template <class T>
NN2CODE_INLINE void widen_16(const T* from, int16_t* to) {
  const int8x16_t x = vld1q_s8(reinterpret_cast<const int8_t*>(from));
  vst1q_s16(to, widen(vget_low_s8(x), from));
  vst1q_s16(to + 8, widen(vget_high_s8(x), from));
}

NN2CODE_INLINE Bytes bytes(int x) { return {vdupq_n_s8(static_cast<int8_t>(x))}; }
NN2CODE_INLINE Bytes load_bytes(const void* p) { return {vld1q_s8(static_cast<const int8_t*>(p))}; }
NN2CODE_INLINE void store(void* p, Bytes x) { vst1q_s8(static_cast<int8_t*>(p), x.v); }
template <int Parts, int Part>
NN2CODE_INLINE void store_part(uint8_t* p, Bytes x) {
  std::memcpy(p, reinterpret_cast<const char*>(&x) + Part * (16 / Parts), 16 / Parts);
}
template <int Parts, int Part>
NN2CODE_INLINE void store_part(uint8_t* p, Bytes x, int count) {
  copy_few<16 / Parts>(p, reinterpret_cast<const uint8_t*>(&x) + Part * (16 / Parts), count);
}
NN2CODE_INLINE Bytes operator^(Bytes a, Bytes b) { return {veorq_s8(a.v, b.v)}; }
NN2CODE_INLINE Bytes larger(Bytes a, Bytes b) { return {vmaxq_s8(a.v, b.v)}; }
NN2CODE_INLINE Bytes smaller(Bytes a, Bytes b) { return {vminq_s8(a.v, b.v)}; }
NN2CODE_INLINE Bytes narrow(const Ints (&x)[4], Pairs zero) {
  const int16x8_t low = vqaddq_s16(vqmovn_high_s32(vqmovn_s32(x[0].v), x[1].v), zero.v);
  const int16x8_t high = vqaddq_s16(vqmovn_high_s32(vqmovn_s32(x[2].v), x[3].v), zero.v);
  return {vqmovn_high_s16(vqmovn_s16(low), high)};
}
NN2CODE_INLINE Bytes narrow_positive(const Ints (&x)[4], Bytes range, Bytes zero) {
  const int16x8_t low = vqmovn_high_s32(vqmovn_s32(x[0].v), x[1].v), high = vqmovn_high_s32(vqmovn_s32(x[2].v), x[3].v);
  const uint8x16_t clamped = vminq_u8(vqmovun_high_s16(vqmovun_s16(low), high), vreinterpretq_u8_s8(range.v));
  return {vaddq_s8(vreinterpretq_s8_u8(clamped), zero.v)};
}
NN2CODE_INLINE Bytes look_up(Bytes x, const uint8_t* table) {
  uint8x16_t index = vreinterpretq_u8_s8(x.v), found = vdupq_n_u8(0);
  NN2CODE_UNROLL
  for (int part = 0; part < 4; ++part, index = vsubq_u8(index, vdupq_n_u8(64))) {
    found = vqtbx4q_u8(found, vld1q_u8_x4(table + 64 * part), index);
  }
  return {vreinterpretq_s8_u8(found)};
}

NN2CODE_INLINE Bytes low_nibbles(Bytes x) { return {vandq_s8(x.v, vdupq_n_s8(15))}; }
NN2CODE_INLINE Bytes high_nibbles(Bytes x) { return {vreinterpretq_s8_u8(vshrq_n_u8(vreinterpretq_u8_s8(x.v), 4))}; }
NN2CODE_INLINE Bytes four_bytes(const int8_t* p) { return {vreinterpretq_s8_s32(vdupq_n_s32(read_word(p)))}; }

#if NN2CODE_DOT_PRODUCT
using DotByte = int8_t;
NN2CODE_INLINE Bytes splat_items(const DotByte* p) { return four_bytes(p); }
#if defined(NN2CODE_ARM_TILES) && !defined(__ARM_FEATURE_DOTPROD)
// The intrinsic needs a target pragma, and GCC's drops the features of the build's own. So this is SDOT's encoding.
NN2CODE_INLINE Ints dot(Ints sum, Bytes a, Bytes b) {
  __asm__ __inline__(NN2CODE_ENCODED : "+w"(sum.v) : "w"(a.v), "w"(b.v), "i"(0x4e809400));
  return sum;
}
#else
NN2CODE_INLINE Ints dot(Ints sum, Bytes a, Bytes b) { return {vdotq_s32(sum.v, a.v, b.v)}; }
#endif
using NibbleSum = Ints;
NN2CODE_INLINE NibbleSum no_nibbles() { return ints(0); }
NN2CODE_INLINE NibbleSum add_nibbles(NibbleSum sum, Bytes nibbles, Bytes x) { return dot(sum, nibbles, x); }
NN2CODE_INLINE Ints sum_of_nibbles(NibbleSum x) { return x; }
#else
using DotByte = void;
struct NibbleSum {
  int16x8_t low, high;
};
NN2CODE_INLINE NibbleSum no_nibbles() { return {vdupq_n_s16(0), vdupq_n_s16(0)}; }
NN2CODE_INLINE NibbleSum add_nibbles(NibbleSum sum, Bytes nibbles, Bytes x) {
  return {vmlal_s8(sum.low, vget_low_s8(nibbles.v), vget_low_s8(x.v)), vmlal_high_s8(sum.high, nibbles.v, x.v)};
}
NN2CODE_INLINE Ints sum_of_nibbles(NibbleSum x) { return {vpaddq_s32(vpaddlq_s16(x.low), vpaddlq_s16(x.high))}; }
#endif
