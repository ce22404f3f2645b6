// The vector types for AVX2 with FMA, with or without AVX-VNNI. portable.inl says what each operation means.

struct Vec {
  __m256 v;
};

NN2CODE_INLINE __m256i first_lanes(int n) {
  return _mm256_cmpgt_epi32(_mm256_set1_epi32(n), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}

NN2CODE_INLINE Vec splat(float x) { return {_mm256_set1_ps(x)}; }
NN2CODE_INLINE Vec load(const float* p) { return {_mm256_loadu_ps(p)}; }
NN2CODE_INLINE Vec load(const Float16* p) {
  return {_mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(p)))};
}
NN2CODE_INLINE Vec load(const BFloat16* p) {
  const __m256i bits = _mm256_cvtepu16_epi32(_mm_loadu_si128(reinterpret_cast<const __m128i*>(p)));
  return {_mm256_castsi256_ps(_mm256_slli_epi32(bits, 16))};
}
NN2CODE_INLINE Vec load(const float* p, int n) { return {_mm256_maskload_ps(p, first_lanes(n))}; }
NN2CODE_INLINE void store(float* p, Vec x) { _mm256_storeu_ps(p, x.v); }
// In pieces, since a masked store is slow on AMD's processors.
NN2CODE_INLINE void store(float* p, Vec x, int n) {
  if (n == kLanes) return store(p, x);
  __m128 rest = _mm256_castps256_ps128(x.v);
  if (n & 4) _mm_storeu_ps(p, rest), rest = _mm256_extractf128_ps(x.v, 1), p += 4;
  if (n & 2) _mm_storel_pi(reinterpret_cast<__m64*>(p), rest), rest = _mm_movehl_ps(rest, rest), p += 2;
  if (n & 1) _mm_store_ss(p, rest);
}
NN2CODE_INLINE void prefetch(uintptr_t address) { _mm_prefetch(reinterpret_cast<const char*>(address), _MM_HINT_T1); }

NN2CODE_INLINE Vec operator+(Vec a, Vec b) { return {_mm256_add_ps(a.v, b.v)}; }
NN2CODE_INLINE Vec operator-(Vec a, Vec b) { return {_mm256_sub_ps(a.v, b.v)}; }
NN2CODE_INLINE Vec operator*(Vec a, Vec b) { return {_mm256_mul_ps(a.v, b.v)}; }
NN2CODE_INLINE Vec operator/(Vec a, Vec b) { return {_mm256_div_ps(a.v, b.v)}; }
NN2CODE_INLINE Vec fma(Vec a, Vec b, Vec c) { return {_mm256_fmadd_ps(a.v, b.v, c.v)}; }
NN2CODE_INLINE void add_product(Vec& sum, Vec a, Vec b) {
#if defined(__GNUC__) && !defined(__clang__)
  __asm__ volatile("vfmadd231ps {%2, %1, %0|%0, %1, %2}" : "+x"(sum.v) : "x"(a.v), "x"(b.v));
#else
  sum = fma(a, b, sum);
#endif
}
NN2CODE_INLINE Vec sqrt(Vec x) { return {_mm256_sqrt_ps(x.v)}; }
NN2CODE_INLINE Vec abs(Vec x) { return {_mm256_andnot_ps(_mm256_set1_ps(-0.0f), x.v)}; }

NN2CODE_INLINE Vec if_less(Vec a, Vec b, Vec yes, Vec no) {
  return {_mm256_blendv_ps(no.v, yes.v, _mm256_cmp_ps(a.v, b.v, _CMP_LT_OQ))};
}
NN2CODE_INLINE unsigned nonzero_lanes(Vec x) {
  return static_cast<unsigned>(_mm256_movemask_ps(_mm256_cmp_ps(x.v, _mm256_setzero_ps(), _CMP_NEQ_UQ)));
}
NN2CODE_INLINE Vec at_least(Vec x, Vec bound) { return {_mm256_max_ps(bound.v, x.v)}; }
NN2CODE_INLINE Vec at_most(Vec x, Vec bound) { return {_mm256_min_ps(bound.v, x.v)}; }
NN2CODE_INLINE Vec best_of(Vec best, Vec x) { return {_mm256_max_ps(x.v, best.v)}; }

NN2CODE_INLINE Vec round_small(Vec x) { return {_mm256_round_ps(x.v, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC)}; }
NN2CODE_INLINE Vec power_of_two(Vec n) {
  return {_mm256_castsi256_ps(_mm256_slli_epi32(_mm256_castps_si256((n + splat(0x1p23f + 127)).v), 23))};
}
NN2CODE_INLINE Vec times_power_of_two(Vec x, Vec n) {
  const Vec half = round_small(n * splat(0.5f));
  return x * power_of_two(half) * power_of_two(n - half);
}
NN2CODE_INLINE Vec round(Vec x) { return round_small(x); }
NN2CODE_INLINE void take_square_roots(double (&x)[kLanes]) {
  for (int i = 0; i < kLanes; i += 4) _mm256_storeu_pd(x + i, _mm256_sqrt_pd(_mm256_loadu_pd(x + i)));
}

NN2CODE_INLINE float sum_of_lanes(Vec x) {
  __m128 sum = _mm_add_ps(_mm256_castps256_ps128(x.v), _mm256_extractf128_ps(x.v, 1));
  sum = _mm_add_ps(sum, _mm_movehl_ps(sum, sum));
  return _mm_cvtss_f32(_mm_add_ss(sum, _mm_movehdup_ps(sum)));
}
NN2CODE_INLINE Vec sum_each(const Vec (&x)[kLanes]) {
  __m256 fours[2];
  NN2CODE_UNROLL
  for (int i = 0; i < 2; ++i) {
    fours[i] =
        _mm256_hadd_ps(_mm256_hadd_ps(x[4 * i].v, x[4 * i + 1].v), _mm256_hadd_ps(x[4 * i + 2].v, x[4 * i + 3].v));
  }
  return {_mm256_add_ps(_mm256_blend_ps(fours[0], fours[1], 0xf0), _mm256_permute2f128_ps(fours[0], fours[1], 0x21))};
}
NN2CODE_INLINE float max_of_lanes(Vec x) {
  __m128 best = _mm_max_ps(_mm256_castps256_ps128(x.v), _mm256_extractf128_ps(x.v, 1));
  best = _mm_max_ps(best, _mm_movehl_ps(best, best));
  return _mm_cvtss_f32(_mm_max_ss(best, _mm_movehdup_ps(best)));
}
NN2CODE_INLINE Vec if_equal(Vec a, Vec b, Vec yes, Vec no) {
  return {_mm256_blendv_ps(no.v, yes.v, _mm256_cmp_ps(a.v, b.v, _CMP_EQ_OQ))};
}
NN2CODE_INLINE bool all_less(Vec a, Vec b) { return _mm256_movemask_ps(_mm256_cmp_ps(a.v, b.v, _CMP_LT_OQ)) == 0xff; }
NN2CODE_INLINE void store(Float16* p, Vec x) {
  _mm_storeu_si128(reinterpret_cast<__m128i*>(p), _mm256_cvtps_ph(x.v, _MM_FROUND_TO_NEAREST_INT));
}
NN2CODE_INLINE Vec unfused(Vec x) {
  NN2CODE_PIN(x.v);
  return x;
}
NN2CODE_INLINE void transpose_4x4(const float* const (&rows)[4], float* to, int64_t stride) {
  __m128 a = _mm_loadu_ps(rows[0]), b = _mm_loadu_ps(rows[1]), c = _mm_loadu_ps(rows[2]), d = _mm_loadu_ps(rows[3]);
  _MM_TRANSPOSE4_PS(a, b, c, d);
  _mm_storeu_ps(to, a), _mm_storeu_ps(to + stride, b);
  _mm_storeu_ps(to + 2 * stride, c), _mm_storeu_ps(to + 3 * stride, d);
}
NN2CODE_INLINE void transpose_lanes(Vec (&x)[kLanes]) {
  __m256 pairs[kLanes], fours[kLanes];
  NN2CODE_UNROLL
  for (int i = 0; i < kLanes; i += 2) {
    pairs[i] = _mm256_unpacklo_ps(x[i].v, x[i + 1].v), pairs[i + 1] = _mm256_unpackhi_ps(x[i].v, x[i + 1].v);
  }
  NN2CODE_UNROLL
  for (int i = 0; i < kLanes; i += 2) {
    const __m256 a = pairs[i - i % 4 / 2], b = pairs[i - i % 4 / 2 + 2];
    fours[i] = _mm256_shuffle_ps(a, b, 0x44), fours[i + 1] = _mm256_shuffle_ps(a, b, 0xee);
  }
  NN2CODE_UNROLL
  for (int i = 0; i < 4; ++i) {
    x[i].v = _mm256_permute2f128_ps(fours[i], fours[i + 4], 0x20);
    x[i + 4].v = _mm256_permute2f128_ps(fours[i], fours[i + 4], 0x31);
  }
}
NN2CODE_INLINE Vec even_lanes(Vec a, Vec b) {
  return {_mm256_castpd_ps(_mm256_permute4x64_pd(_mm256_castps_pd(_mm256_shuffle_ps(a.v, b.v, 0x88)), 0xd8))};
}

// Integers.

constexpr int kProductRows = 6, kByteRows = NN2CODE_DOT_PRODUCT ? 6 : 4, kDepthwiseVectors = 2;

struct Ints {
  __m256i v;
};
struct Pairs {
  __m256i v;
};
struct Bytes {
  __m256i v;
};

NN2CODE_INLINE __m128i read_8(const void* p) { return _mm_loadl_epi64(static_cast<const __m128i*>(p)); }
NN2CODE_INLINE __m128i read_16(const void* p) { return _mm_loadu_si128(static_cast<const __m128i*>(p)); }
NN2CODE_INLINE __m256i read_32(const void* p) { return _mm256_loadu_si256(static_cast<const __m256i*>(p)); }
NN2CODE_INLINE void write_32(void* p, __m256i x) { _mm256_storeu_si256(static_cast<__m256i*>(p), x); }
NN2CODE_INLINE __m256i widen(__m128i x, const int8_t*) { return _mm256_cvtepi8_epi16(x); }
NN2CODE_INLINE __m256i widen(__m128i x, const uint8_t*) { return _mm256_cvtepu8_epi16(x); }

NN2CODE_INLINE Ints ints(int32_t x) { return {_mm256_set1_epi32(x)}; }
NN2CODE_INLINE Ints load(const int32_t* p) { return {read_32(p)}; }
NN2CODE_INLINE Ints load(const int8_t* p) { return {_mm256_cvtepi8_epi32(read_8(p))}; }
NN2CODE_INLINE Ints load(const uint8_t* p) { return {_mm256_cvtepu8_epi32(read_8(p))}; }
NN2CODE_INLINE void store(int32_t* p, Ints x) { write_32(p, x.v); }

NN2CODE_INLINE Ints operator+(Ints a, Ints b) { return {_mm256_add_epi32(a.v, b.v)}; }
NN2CODE_INLINE Ints operator-(Ints a, Ints b) { return {_mm256_sub_epi32(a.v, b.v)}; }
NN2CODE_INLINE Ints operator*(Ints a, Ints b) { return {_mm256_mullo_epi32(a.v, b.v)}; }
NN2CODE_INLINE Ints operator<<(Ints a, Ints n) { return {_mm256_sllv_epi32(a.v, n.v)}; }
NN2CODE_INLINE Ints operator>>(Ints a, Ints n) { return {_mm256_srav_epi32(a.v, n.v)}; }
NN2CODE_INLINE Ints operator&(Ints a, Ints b) { return {_mm256_and_si256(a.v, b.v)}; }
NN2CODE_INLINE Ints larger(Ints a, Ints b) { return {_mm256_max_epi32(a.v, b.v)}; }
NN2CODE_INLINE int32_t largest_lane(Ints x) {
  __m128i best = _mm_max_epi32(_mm256_castsi256_si128(x.v), _mm256_extracti128_si256(x.v, 1));
  best = _mm_max_epi32(best, _mm_shuffle_epi32(best, 0x4e));
  return _mm_cvtsi128_si32(_mm_max_epi32(best, _mm_shuffle_epi32(best, 0xb1)));
}

NN2CODE_INLINE Vec to_floats(Ints x) { return {_mm256_cvtepi32_ps(x.v)}; }
NN2CODE_INLINE Ints truncated(Vec x) { return {_mm256_cvttps_epi32(x.v)}; }
NN2CODE_INLINE Ints nearest(Vec x) { return {_mm256_cvtps_epi32(x.v)}; }
NN2CODE_INLINE Ints bits_of(Vec x) { return {_mm256_castps_si256(x.v)}; }
NN2CODE_INLINE Vec from_bits(Ints x) { return {_mm256_castsi256_ps(x.v)}; }
NN2CODE_INLINE void store_low_bytes(uint8_t* p, Ints x) {
  const __m256i bytes = _mm256_shuffle_epi8(x.v, _mm256_set1_epi32(0x0c080400));
  const __m128i both = _mm_unpacklo_epi32(_mm256_castsi256_si128(bytes), _mm256_extracti128_si256(bytes, 1));
  _mm_storel_epi64(reinterpret_cast<__m128i*>(p), both);
}
NN2CODE_INLINE void store_triples(uint8_t* p, Ints x) {
  const __m256i order = _mm256_broadcastsi128_si256(_mm_setr_epi8(0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14, 0, 0, 0, 0));
  write_32(p, _mm256_permutevar8x32_epi32(_mm256_shuffle_epi8(x.v, order), _mm256_setr_epi32(0, 1, 2, 4, 5, 6, 0, 0)));
}

// Both roundings become one 64-bit offset, which is lower for a negative product; then the high half is shifted.
// The two halves of each array serve the even and the odd lanes.
struct Twice {
  __m256i q[2], offset[2], negative_offset[2], before, after;
  Vec multiplier, positive_half, negative_half;  // for `estimate`
};
NN2CODE_INLINE Twice prepare_twice(Ints q, Ints e) {
  const __m256i zero = _mm256_setzero_si256();
  const __m256i right = larger(ints(0) - e, ints(0)).v;
  Twice m;
  for (int odd = 0; odd < 2; ++odd) {
    const __m256i shift = odd ? _mm256_srli_epi64(right, 32) : _mm256_blend_epi32(right, zero, 0xaa);
    const __m256i half = _mm256_set1_epi64x(int64_t{1} << 30);
    m.q[odd] = odd ? _mm256_srli_epi64(q.v, 32) : q.v;
    m.offset[odd] = _mm256_add_epi64(half, _mm256_sllv_epi64(half, shift));
    const __m256i step = _mm256_andnot_si256(_mm256_cmpeq_epi64(shift, zero), _mm256_add_epi64(half, half));
    m.negative_offset[odd] = _mm256_sub_epi64(m.offset[odd], step);
  }
  m.before = larger(e + ints(1), ints(0)).v;
  m.after = larger(ints(-1) - e, ints(0)).v;
  m.multiplier = to_floats(q) * from_bits((e + ints(127 - 31 + 16)) << ints(23));
  const Vec nudge = from_bits(((e + ints(127 + 15)) << ints(23)) & (e >> ints(31))), middle = splat(32768 + 4);
  m.positive_half = middle + nudge, m.negative_half = middle - nudge;
  return m;
}
template <bool Full>
NN2CODE_INLINE Ints scale(Ints x, const Twice& m) {
  const __m256i v = Full ? _mm256_sllv_epi32(x.v, m.before) : x.v;
  __m256i products[2] = {_mm256_mul_epi32(v, m.q[0]), _mm256_mul_epi32(_mm256_shuffle_epi32(v, 0xf5), m.q[1])};
  NN2CODE_UNROLL
  for (int odd = 0; odd < 2; ++odd) {
    __m256d offset = _mm256_castsi256_pd(m.offset[odd]);
    if (Full)
      offset =
          _mm256_blendv_pd(offset, _mm256_castsi256_pd(m.negative_offset[odd]), _mm256_castsi256_pd(products[odd]));
    products[odd] = _mm256_add_epi64(products[odd], _mm256_castpd_si256(offset));
  }
  return {_mm256_srav_epi32(_mm256_blend_epi32(_mm256_shuffle_epi32(products[0], 0xf5), products[1], 0xaa), m.after)};
}
// In floats, with 16 bits of fraction. They are off by less than 4, so only a fraction below 8 is in doubt. A product
// that overflows converts to a fraction of 0.
template <bool Full>
NN2CODE_INLINE Ints estimate(Ints x, const Twice& m, Ints& sureness) {
  const Vec half = {_mm256_blendv_ps(m.positive_half.v, m.negative_half.v, from_bits(x).v)};
  const Ints fixed = nearest(fma(to_floats(x), m.multiplier, half));
  sureness.v = _mm256_min_epu16(sureness.v, fixed.v);
  return {_mm256_srai_epi32(fixed.v, 16)};
}
NN2CODE_INLINE bool is_sure(Ints x) {
  return !_mm256_movemask_epi8(_mm256_cmpeq_epi32((x & ints(0xfff8)).v, ints(0).v));
}
NN2CODE_INLINE __m128i scale_half(__m128i x, const double* m) {
  const __m256d y = _mm256_mul_pd(_mm256_cvtepi32_pd(x), _mm256_loadu_pd(m));
  const __m256d half = _mm256_or_pd(_mm256_and_pd(y, _mm256_set1_pd(-0.0)), _mm256_set1_pd(kJustBelowHalf));
  return _mm256_cvttpd_epi32(_mm256_add_pd(y, half));
}
NN2CODE_INLINE Ints scale(Ints x, const double* m) {
  const __m256i low = _mm256_castsi128_si256(scale_half(_mm256_castsi256_si128(x.v), m));
  return {_mm256_inserti128_si256(low, scale_half(_mm256_extracti128_si256(x.v, 1), m + 4), 1)};
}

NN2CODE_INLINE Pairs load_pairs(const void* p) { return {read_32(p)}; }
NN2CODE_INLINE void store(void* p, Pairs x) { write_32(p, x.v); }
NN2CODE_INLINE Pairs splat_items(const int16_t* p) { return {_mm256_set1_epi32(read_word(p))}; }
NN2CODE_INLINE Pairs pair_up(Ints a, Ints b) { return {_mm256_blend_epi16(a.v, _mm256_slli_epi32(b.v, 16), 0xaa)}; }
template <class T>
NN2CODE_INLINE Pairs pair_up(const T* a, const T* b) {
  return {widen(_mm_unpacklo_epi8(read_8(a), read_8(b)), a)};
}
NN2CODE_INLINE Pairs operator+(Pairs a, Pairs b) { return {_mm256_add_epi16(a.v, b.v)}; }
NN2CODE_INLINE Pairs operator-(Pairs a, Pairs b) { return {_mm256_sub_epi16(a.v, b.v)}; }
template <class T>
NN2CODE_INLINE Pairs widened(const T* p) {
  return {widen(read_16(p), p)};
}
NN2CODE_INLINE void split_fours(const int8_t* p, Pairs& first, Pairs& second) {
  const __m256i order = _mm256_setr_epi8(2, 0, 3, 1, 6, 4, 7, 5, 10, 8, 11, 9, 14, 12, 15, 13,  //
                                         2, 0, 3, 1, 6, 4, 7, 5, 10, 8, 11, 9, 14, 12, 15, 13);
  const __m256i x = _mm256_shuffle_epi8(read_32(p), order);
  first.v = _mm256_srai_epi16(x, 8);
  second.v = _mm256_srai_epi16(_mm256_slli_epi16(x, 8), 8);
}
template <class T>
NN2CODE_INLINE void widen_16(const T* from, int16_t* to) {
  write_32(to, widen(read_16(from), from));
}

NN2CODE_INLINE Bytes bytes(int x) { return {_mm256_set1_epi8(static_cast<char>(x))}; }
NN2CODE_INLINE Bytes load_bytes(const void* p) { return {read_32(p)}; }
NN2CODE_INLINE void store(void* p, Bytes x) { write_32(p, x.v); }
template <int Parts, int Part>
NN2CODE_INLINE __m128i part_of(Bytes x) {
  const __m128i half = 2 * Part < Parts ? _mm256_castsi256_si128(x.v) : _mm256_extracti128_si256(x.v, 1);
  return Parts == 4 && Part % 2 ? _mm_unpackhi_epi64(half, half) : half;
}
template <int Parts, int Part>
NN2CODE_INLINE void store_part(uint8_t* p, Bytes x) {
  static_assert(Parts > 1);
  const __m128i part = part_of<Parts, Part>(x);
  if (Parts == 2) return _mm_storeu_si128(reinterpret_cast<__m128i*>(p), part);
  _mm_storel_epi64(reinterpret_cast<__m128i*>(p), part);
}
template <int Parts, int Part>
NN2CODE_INLINE void store_part(uint8_t* p, Bytes x, int count) {
  uint8_t copy[16];
  store_part<Parts, Part>(copy, x);
  copy_few<32 / Parts>(p, copy, count);
}
NN2CODE_INLINE Bytes operator^(Bytes a, Bytes b) { return {_mm256_xor_si256(a.v, b.v)}; }
NN2CODE_INLINE Bytes larger(Bytes a, Bytes b) { return {_mm256_max_epi8(a.v, b.v)}; }
NN2CODE_INLINE Bytes smaller(Bytes a, Bytes b) { return {_mm256_min_epi8(a.v, b.v)}; }
// Packing works within each half of a vector.
NN2CODE_INLINE Bytes in_order(__m256i packed) {
  return {_mm256_permutevar8x32_epi32(packed, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7))};
}
NN2CODE_INLINE Bytes narrow(const Ints (&x)[4], Pairs zero) {
  const __m256i low = _mm256_adds_epi16(_mm256_packs_epi32(x[0].v, x[1].v), zero.v);
  const __m256i high = _mm256_adds_epi16(_mm256_packs_epi32(x[2].v, x[3].v), zero.v);
  return in_order(_mm256_packs_epi16(low, high));
}
NN2CODE_INLINE Bytes narrow_positive(const Ints (&x)[4], Bytes range, Bytes zero) {
  const __m256i all = _mm256_packus_epi16(_mm256_packs_epi32(x[0].v, x[1].v), _mm256_packs_epi32(x[2].v, x[3].v));
  return in_order(_mm256_add_epi8(_mm256_min_epu8(all, range.v), zero.v));
}
// A shuffle gives zero where the index has its top bit, so each row of each half of the table answers for itself.
NN2CODE_INLINE Bytes look_up(Bytes x, const uint8_t* table) {
  __m256i found[8];
  const __m256i flipped = (x ^ bytes(0x80)).v;
  NN2CODE_UNROLL
  for (int row = 0; row < 8; ++row) {
    const __m256i low = _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(read_16(table + 16 * row)), x.v);
    found[row] = _mm256_or_si256(
        low, _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(read_16(table + 128 + 16 * row)), flipped));
  }
  NN2CODE_UNROLL
  for (int bit = 4; bit < 7; ++bit) {
    const __m256i choice = _mm256_slli_epi16(x.v, 7 - bit);
    NN2CODE_UNROLL
    for (int i = 0; i < 64 >> bit; ++i) found[i] = _mm256_blendv_epi8(found[2 * i], found[2 * i + 1], choice);
  }
  return {found[0]};
}

NN2CODE_INLINE Bytes low_nibbles(Bytes x) { return {_mm256_and_si256(x.v, bytes(15).v)}; }
NN2CODE_INLINE Bytes high_nibbles(Bytes x) { return low_nibbles({_mm256_srli_epi16(x.v, 4)}); }
NN2CODE_INLINE Bytes four_bytes(const int8_t* p) { return {_mm256_set1_epi32(read_word(p))}; }

// Without this, GCC copies every sum of a tile in each step, and runs out of registers.
NN2CODE_INLINE Ints pinned(__m256i sum) {
  NN2CODE_PIN(sum);
  return {sum};
}

// Products of four bytes: an unsigned operand, and signed weights.
using DotByte = uint8_t;
NN2CODE_INLINE Bytes splat_items(const DotByte* p) { return {_mm256_set1_epi32(read_word(p))}; }

#if NN2CODE_DOT_PRODUCT
NN2CODE_INLINE Ints dot(Ints sum, Bytes a, Bytes b) { return pinned(_mm256_dpbusd_avx_epi32(sum.v, a.v, b.v)); }
NN2CODE_INLINE Ints dot(Ints sum, Pairs a, Pairs b) { return pinned(_mm256_dpwssd_avx_epi32(sum.v, a.v, b.v)); }
using NibbleSum = Ints;
NN2CODE_INLINE NibbleSum no_nibbles() { return ints(0); }
NN2CODE_INLINE NibbleSum add_nibbles(NibbleSum sum, Bytes nibbles, Bytes x) { return dot(sum, nibbles, x); }
NN2CODE_INLINE Ints sum_of_nibbles(NibbleSum x) { return x; }
#else
NN2CODE_INLINE Ints dot(Ints sum, Pairs a, Pairs b) {
  return pinned(_mm256_add_epi32(sum.v, _mm256_madd_epi16(a.v, b.v)));
}
// Exact unless `may_saturate(b)`.
NN2CODE_INLINE Ints dot(Ints sum, Bytes a, Bytes b) {
  return dot(sum, Pairs{_mm256_maddubs_epi16(a.v, b.v)}, Pairs{_mm256_set1_epi16(1)});
}
using NibbleSum = Pairs;
NN2CODE_INLINE NibbleSum no_nibbles() { return {_mm256_setzero_si256()}; }
NN2CODE_INLINE NibbleSum add_nibbles(NibbleSum sum, Bytes nibbles, Bytes x) {
  return {pinned(_mm256_add_epi16(sum.v, _mm256_maddubs_epi16(nibbles.v, x.v))).v};
}
NN2CODE_INLINE Ints sum_of_nibbles(NibbleSum x) { return {_mm256_madd_epi16(x.v, _mm256_set1_epi16(1))}; }
// Whether 255 times two neighbouring weights passes 16 bits.
template <int V>
NN2CODE_INLINE bool may_saturate(const Bytes (&weights)[V]) {
  __m256i largest = _mm256_setzero_si256();
  NN2CODE_UNROLL
  for (int v = 0; v < V; ++v)
    largest = _mm256_max_epi16(largest, _mm256_abs_epi16(_mm256_maddubs_epi16(bytes(1).v, weights[v].v)));
  const __m256i excess = _mm256_subs_epu16(largest, _mm256_set1_epi16(128));
  return !_mm256_testz_si256(excess, excess);
}
// Those bytes if they are wanted, with zeros in place of the rest.
NN2CODE_INLINE Bytes second_of_pairs(Bytes x, bool wanted) {
  static constexpr int32_t kMasks[] = {0, ~0x00ff00ff};
  return {_mm256_and_si256(x.v, ints(kMasks[wanted]).v)};
}
#endif
