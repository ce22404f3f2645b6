// The vector types for AVX-512, with or without VNNI. portable.inl says what each operation means.

struct Vec {
  __m512 v;
};

NN2CODE_INLINE __mmask16 first_lanes(int n) { return static_cast<__mmask16>((1u << n) - 1); }

NN2CODE_INLINE Vec splat(float x) { return {_mm512_set1_ps(x)}; }
NN2CODE_INLINE Vec load(const float* p) { return {_mm512_loadu_ps(p)}; }
NN2CODE_INLINE Vec load(const Float16* p) {
  return {_mm512_cvtph_ps(_mm256_loadu_si256(reinterpret_cast<const __m256i*>(p)))};
}
NN2CODE_INLINE Vec load(const BFloat16* p) {
  const __m512i bits = _mm512_cvtepu16_epi32(_mm256_loadu_si256(reinterpret_cast<const __m256i*>(p)));
  return {_mm512_castsi512_ps(_mm512_slli_epi32(bits, 16))};
}
NN2CODE_INLINE Vec load(const float* p, int n) { return {_mm512_maskz_loadu_ps(first_lanes(n), p)}; }
NN2CODE_INLINE void store(float* p, Vec x) { _mm512_storeu_ps(p, x.v); }
NN2CODE_INLINE void store(float* p, Vec x, int n) { _mm512_mask_storeu_ps(p, first_lanes(n), x.v); }
NN2CODE_INLINE void prefetch(uintptr_t address) { _mm_prefetch(reinterpret_cast<const char*>(address), _MM_HINT_T1); }

NN2CODE_INLINE Vec operator+(Vec a, Vec b) { return {_mm512_add_ps(a.v, b.v)}; }
NN2CODE_INLINE Vec operator-(Vec a, Vec b) { return {_mm512_sub_ps(a.v, b.v)}; }
NN2CODE_INLINE Vec operator*(Vec a, Vec b) { return {_mm512_mul_ps(a.v, b.v)}; }
NN2CODE_INLINE Vec operator/(Vec a, Vec b) { return {_mm512_div_ps(a.v, b.v)}; }
NN2CODE_INLINE Vec fma(Vec a, Vec b, Vec c) { return {_mm512_fmadd_ps(a.v, b.v, c.v)}; }
NN2CODE_INLINE void add_product(Vec& sum, Vec a, Vec b) {
#if defined(__GNUC__) && !defined(__clang__) && (!defined(NN2CODE_OWN_FLAGS) || defined(__AVX512F__))
  __asm__ volatile("vfmadd231ps {%2, %1, %0|%0, %1, %2}" : "+v"(sum.v) : "v"(a.v), "v"(b.v));
#else
  sum = fma(a, b, sum);
#endif
}
NN2CODE_INLINE Vec sqrt(Vec x) { return {_mm512_sqrt_ps(x.v)}; }
NN2CODE_INLINE Vec abs(Vec x) { return {_mm512_abs_ps(x.v)}; }

NN2CODE_INLINE Vec if_less(Vec a, Vec b, Vec yes, Vec no) {
  return {_mm512_mask_blend_ps(_mm512_cmp_ps_mask(a.v, b.v, _CMP_LT_OQ), no.v, yes.v)};
}
// A bit for each lane; NaN counts. Only the wide sets have it.
NN2CODE_INLINE unsigned nonzero_lanes(Vec x) { return _mm512_cmp_ps_mask(x.v, _mm512_setzero_ps(), _CMP_NEQ_UQ); }
NN2CODE_INLINE Vec at_least(Vec x, Vec bound) { return {_mm512_max_ps(bound.v, x.v)}; }
NN2CODE_INLINE Vec at_most(Vec x, Vec bound) { return {_mm512_min_ps(bound.v, x.v)}; }
NN2CODE_INLINE Vec best_of(Vec best, Vec x) { return {_mm512_max_ps(x.v, best.v)}; }

NN2CODE_INLINE Vec round_small(Vec x) { return (x + splat(0x1.8p23f)) - splat(0x1.8p23f); }
NN2CODE_INLINE Vec power_of_two(Vec n) {
  return {_mm512_castsi512_ps(_mm512_slli_epi32(_mm512_castps_si512((n + splat(0x1p23f + 127)).v), 23))};
}
NN2CODE_INLINE Vec times_power_of_two(Vec x, Vec n) { return {_mm512_scalef_ps(x.v, n.v)}; }
NN2CODE_INLINE Vec round(Vec x) { return {_mm512_roundscale_ps(x.v, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC)}; }
NN2CODE_INLINE void take_square_roots(double (&x)[kLanes]) {
  NN2CODE_UNROLL
  for (int i = 0; i < kLanes; i += 8) _mm512_storeu_pd(x + i, _mm512_sqrt_pd(_mm512_loadu_pd(x + i)));
}

NN2CODE_INLINE float sum_of_lanes(Vec x) { return _mm512_reduce_add_ps(x.v); }
// Each round adds the even lanes of two vectors to their odd ones.
NN2CODE_INLINE Vec sum_each(const Vec (&x)[kLanes]) {
  const __m512i even = _mm512_set_epi32(30, 28, 26, 24, 22, 20, 18, 16, 14, 12, 10, 8, 6, 4, 2, 0);
  const __m512i odd = _mm512_add_epi32(even, _mm512_set1_epi32(1));
  __m512 y[kLanes / 2];
  NN2CODE_UNROLL
  for (int count = kLanes / 2; count; count /= 2) {
    NN2CODE_UNROLL
    for (int i = 0; i < count; ++i) {
      const __m512 a = count == kLanes / 2 ? x[2 * i].v : y[2 * i],
                   b = count == kLanes / 2 ? x[2 * i + 1].v : y[2 * i + 1];
      y[i] = _mm512_add_ps(_mm512_permutex2var_ps(a, even, b), _mm512_permutex2var_ps(a, odd, b));
    }
  }
  return {y[0]};
}
NN2CODE_INLINE float max_of_lanes(Vec x) { return _mm512_reduce_max_ps(x.v); }
NN2CODE_INLINE Vec if_equal(Vec a, Vec b, Vec yes, Vec no) {
  return {_mm512_mask_blend_ps(_mm512_cmp_ps_mask(a.v, b.v, _CMP_EQ_OQ), no.v, yes.v)};
}
NN2CODE_INLINE bool all_less(Vec a, Vec b) { return _mm512_cmp_ps_mask(a.v, b.v, _CMP_LT_OQ) == 0xffff; }
NN2CODE_INLINE void store(Float16* p, Vec x) {
  _mm256_storeu_si256(reinterpret_cast<__m256i*>(p), _mm512_cvtps_ph(x.v, _MM_FROUND_TO_NEAREST_INT));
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
// Each round interleaves the lanes of the first half of the vectors with those of the second.
NN2CODE_INLINE void transpose_lanes(Vec (&x)[kLanes]) {
  const __m512i low = _mm512_set_epi32(23, 7, 22, 6, 21, 5, 20, 4, 19, 3, 18, 2, 17, 1, 16, 0);
  const __m512i high = _mm512_add_epi32(low, _mm512_set1_epi32(8));
  NN2CODE_UNROLL
  for (int round = 0; round < 4; ++round) {
    Vec y[kLanes];
    NN2CODE_UNROLL
    for (int i = 0; i < kLanes; ++i) y[i].v = _mm512_permutex2var_ps(x[i / 2].v, i % 2 ? high : low, x[i / 2 + 8].v);
    NN2CODE_UNROLL
    for (int i = 0; i < kLanes; ++i) x[i] = y[i];
  }
}
NN2CODE_INLINE Vec even_lanes(Vec a, Vec b) {
  const __m512i even = _mm512_set_epi32(30, 28, 26, 24, 22, 20, 18, 16, 14, 12, 10, 8, 6, 4, 2, 0);
  return {_mm512_permutex2var_ps(a.v, even, b.v)};
}

// Integers.

constexpr int kProductRows = 6, kByteRows = 6, kDepthwiseVectors = 2;

struct Ints {
  __m512i v;
};
struct Pairs {
  __m512i v;
};
struct Bytes {
  __m512i v;
};

NN2CODE_INLINE __m128i read_16(const void* p) { return _mm_loadu_si128(static_cast<const __m128i*>(p)); }

NN2CODE_INLINE Ints ints(int32_t x) { return {_mm512_set1_epi32(x)}; }
NN2CODE_INLINE Ints load(const int32_t* p) { return {_mm512_loadu_si512(p)}; }
NN2CODE_INLINE Ints load(const int8_t* p) { return {_mm512_cvtepi8_epi32(read_16(p))}; }
NN2CODE_INLINE Ints load(const uint8_t* p) { return {_mm512_cvtepu8_epi32(read_16(p))}; }
NN2CODE_INLINE void store(int32_t* p, Ints x) { _mm512_storeu_si512(p, x.v); }

NN2CODE_INLINE Ints operator+(Ints a, Ints b) { return {_mm512_add_epi32(a.v, b.v)}; }
NN2CODE_INLINE Ints operator-(Ints a, Ints b) { return {_mm512_sub_epi32(a.v, b.v)}; }
NN2CODE_INLINE Ints operator*(Ints a, Ints b) { return {_mm512_mullo_epi32(a.v, b.v)}; }
NN2CODE_INLINE Ints operator<<(Ints a, Ints n) { return {_mm512_sllv_epi32(a.v, n.v)}; }
NN2CODE_INLINE Ints operator>>(Ints a, Ints n) { return {_mm512_srav_epi32(a.v, n.v)}; }
NN2CODE_INLINE Ints operator&(Ints a, Ints b) { return {_mm512_and_si512(a.v, b.v)}; }
NN2CODE_INLINE Ints larger(Ints a, Ints b) { return {_mm512_max_epi32(a.v, b.v)}; }
NN2CODE_INLINE int32_t largest_lane(Ints x) { return _mm512_reduce_max_epi32(x.v); }

NN2CODE_INLINE Vec to_floats(Ints x) { return {_mm512_cvtepi32_ps(x.v)}; }
NN2CODE_INLINE Ints truncated(Vec x) { return {_mm512_cvttps_epi32(x.v)}; }
NN2CODE_INLINE Ints nearest(Vec x) { return {_mm512_cvtps_epi32(x.v)}; }
NN2CODE_INLINE Ints bits_of(Vec x) { return {_mm512_castps_si512(x.v)}; }
NN2CODE_INLINE Vec from_bits(Ints x) { return {_mm512_castsi512_ps(x.v)}; }
NN2CODE_INLINE void store_low_bytes(uint8_t* p, Ints x) {
  _mm_storeu_si128(reinterpret_cast<__m128i*>(p), _mm512_cvtepi32_epi8(x.v));
}
NN2CODE_INLINE void store_triples(uint8_t* p, Ints x) {
  const __m512i order = _mm512_broadcast_i32x4(_mm_setr_epi8(0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14, 0, 0, 0, 0));
  const __m512i words = _mm512_set_epi32(0, 0, 0, 0, 14, 13, 12, 10, 9, 8, 6, 5, 4, 2, 1, 0);
  _mm512_storeu_si512(p, _mm512_permutexvar_epi32(words, _mm512_shuffle_epi8(x.v, order)));
}

// As for AVX2. The lanes that shift right at all are those whose offset is lower for a negative product.
struct Twice {
  __m512i q[2], offset[2], step[2], before, after;
  Vec multiplier, positive_half, negative_half;  // for `estimate`
};
NN2CODE_INLINE Twice prepare_twice(Ints q, Ints e) {
  const __m512i right = larger(ints(0) - e, ints(0)).v, half = _mm512_set1_epi64(int64_t{1} << 30);
  Twice m;
  for (int odd = 0; odd < 2; ++odd) {
    const __m512i shift = odd ? _mm512_srli_epi64(right, 32) : _mm512_maskz_mov_epi32(0x5555, right);
    m.q[odd] = odd ? _mm512_srli_epi64(q.v, 32) : q.v;
    m.offset[odd] = _mm512_add_epi64(half, _mm512_sllv_epi64(half, shift));
    m.step[odd] = _mm512_maskz_add_epi64(_mm512_test_epi64_mask(shift, shift), half, half);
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
  const __m512i v = Full ? _mm512_sllv_epi32(x.v, m.before) : x.v;
  __m512i products[2] = {_mm512_mul_epi32(v, m.q[0]), _mm512_mul_epi32(_mm512_shuffle_epi32(v, _MM_PERM_DDBB), m.q[1])};
  NN2CODE_UNROLL
  for (int odd = 0; odd < 2; ++odd) {
    const __m512i sum = _mm512_add_epi64(products[odd], m.offset[odd]);
    products[odd] = Full ? _mm512_mask_sub_epi64(sum, _mm512_movepi64_mask(products[odd]), sum, m.step[odd]) : sum;
  }
  return {_mm512_srav_epi32(_mm512_mask_shuffle_epi32(products[1], 0x5555, products[0], _MM_PERM_DDBB), m.after)};
}
template <bool Full>
NN2CODE_INLINE Ints estimate(Ints x, const Twice& m, Ints& sureness) {
  const Vec half = {_mm512_mask_blend_ps(_mm512_movepi32_mask(x.v), m.positive_half.v, m.negative_half.v)};
  const Ints fixed = nearest(fma(to_floats(x), m.multiplier, half));
  sureness.v = _mm512_min_epu16(sureness.v, fixed.v);
  return fixed >> ints(16);
}
NN2CODE_INLINE bool is_sure(Ints x) { return _mm512_test_epi32_mask(x.v, ints(0xfff8).v) == 0xffff; }
NN2CODE_INLINE __m256i scale_half(__m256i x, const double* m) {
  const __m512d y = _mm512_mul_pd(_mm512_cvtepi32_pd(x), _mm512_loadu_pd(m));
  const __m512d half = _mm512_or_pd(_mm512_and_pd(y, _mm512_set1_pd(-0.0)), _mm512_set1_pd(kJustBelowHalf));
  return _mm512_cvttpd_epi32(_mm512_add_pd(y, half));
}
NN2CODE_INLINE Ints scale(Ints x, const double* m) {
  const __m512i low = _mm512_castsi256_si512(scale_half(_mm512_castsi512_si256(x.v), m));
  return {_mm512_inserti64x4(low, scale_half(_mm512_extracti64x4_epi64(x.v, 1), m + 8), 1)};
}

NN2CODE_INLINE Pairs load_pairs(const void* p) { return {_mm512_loadu_si512(p)}; }
NN2CODE_INLINE void store(void* p, Pairs x) { _mm512_storeu_si512(p, x.v); }
NN2CODE_INLINE Pairs splat_items(const int16_t* p) { return {_mm512_set1_epi32(read_word(p))}; }
NN2CODE_INLINE Pairs pair_up(Ints a, Ints b) {
  return {_mm512_mask_blend_epi16(0xaaaaaaaa, a.v, _mm512_slli_epi32(b.v, 16))};
}
template <class T>
NN2CODE_INLINE Pairs pair_up(const T* a, const T* b) {
  return pair_up(load(a), load(b));
}
NN2CODE_INLINE Pairs operator+(Pairs a, Pairs b) { return {_mm512_add_epi16(a.v, b.v)}; }
NN2CODE_INLINE Pairs operator-(Pairs a, Pairs b) { return {_mm512_sub_epi16(a.v, b.v)}; }
NN2CODE_INLINE Pairs widened(const int8_t* p) {
  return {_mm512_cvtepi8_epi16(_mm256_loadu_si256(reinterpret_cast<const __m256i*>(p)))};
}
NN2CODE_INLINE Pairs widened(const uint8_t* p) {
  return {_mm512_cvtepu8_epi16(_mm256_loadu_si256(reinterpret_cast<const __m256i*>(p)))};
}
NN2CODE_INLINE void split_fours(const int8_t* p, Pairs& first, Pairs& second) {
  const __m512i order = _mm512_broadcast_i32x4(_mm_setr_epi8(2, 0, 3, 1, 6, 4, 7, 5, 10, 8, 11, 9, 14, 12, 15, 13));
  const __m512i x = _mm512_shuffle_epi8(_mm512_loadu_si512(p), order);
  first.v = _mm512_srai_epi16(x, 8);
  second.v = _mm512_srai_epi16(_mm512_slli_epi16(x, 8), 8);
}
NN2CODE_INLINE void widen_16(const int8_t* from, int16_t* to) {
  _mm256_storeu_si256(reinterpret_cast<__m256i*>(to), _mm256_cvtepi8_epi16(read_16(from)));
}
NN2CODE_INLINE void widen_16(const uint8_t* from, int16_t* to) {
  _mm256_storeu_si256(reinterpret_cast<__m256i*>(to), _mm256_cvtepu8_epi16(read_16(from)));
}

NN2CODE_INLINE Bytes bytes(int x) { return {_mm512_set1_epi8(static_cast<char>(x))}; }
NN2CODE_INLINE Bytes load_bytes(const void* p) { return {_mm512_loadu_si512(p)}; }
NN2CODE_INLINE void store(void* p, Bytes x) { _mm512_storeu_si512(p, x.v); }
template <int Parts, int Part>
NN2CODE_INLINE void store_part(uint8_t* p, Bytes x) {
  if constexpr (Parts == 1) store(p, x);
  if constexpr (Parts == 2) _mm256_storeu_si256(reinterpret_cast<__m256i*>(p), _mm512_extracti64x4_epi64(x.v, Part));
  if constexpr (Parts == 4) _mm_storeu_si128(reinterpret_cast<__m128i*>(p), _mm512_extracti32x4_epi32(x.v, Part));
}
template <int Parts, int Part>
NN2CODE_INLINE void store_part(uint8_t* p, Bytes x, int count) {
  const uint64_t mask = (uint64_t{1} << count) - 1;
  if constexpr (Parts == 1) _mm512_mask_storeu_epi8(p, mask, x.v);
  if constexpr (Parts == 2)
    _mm256_mask_storeu_epi8(p, static_cast<__mmask32>(mask), _mm512_extracti64x4_epi64(x.v, Part));
  if constexpr (Parts == 4) _mm_mask_storeu_epi8(p, static_cast<__mmask16>(mask), _mm512_extracti32x4_epi32(x.v, Part));
}
NN2CODE_INLINE Bytes operator^(Bytes a, Bytes b) { return {_mm512_xor_si512(a.v, b.v)}; }
NN2CODE_INLINE Bytes larger(Bytes a, Bytes b) { return {_mm512_max_epi8(a.v, b.v)}; }
NN2CODE_INLINE Bytes smaller(Bytes a, Bytes b) { return {_mm512_min_epi8(a.v, b.v)}; }
// Packing works within each quarter of a vector.
NN2CODE_INLINE Bytes in_order(__m512i packed) {
  return {_mm512_permutexvar_epi32(_mm512_set_epi32(15, 11, 7, 3, 14, 10, 6, 2, 13, 9, 5, 1, 12, 8, 4, 0), packed)};
}
NN2CODE_INLINE Bytes narrow(const Ints (&x)[4], Pairs zero) {
  const __m512i low = _mm512_adds_epi16(_mm512_packs_epi32(x[0].v, x[1].v), zero.v);
  const __m512i high = _mm512_adds_epi16(_mm512_packs_epi32(x[2].v, x[3].v), zero.v);
  return in_order(_mm512_packs_epi16(low, high));
}
NN2CODE_INLINE Bytes narrow_positive(const Ints (&x)[4], Bytes range, Bytes zero) {
  const __m512i all = _mm512_packus_epi16(_mm512_packs_epi32(x[0].v, x[1].v), _mm512_packs_epi32(x[2].v, x[3].v));
  return in_order(_mm512_add_epi8(_mm512_min_epu8(all, range.v), zero.v));
}
// The table is read as 128 words, for the even bytes and then for the odd ones.
NN2CODE_INLINE Bytes look_up(Bytes x, const uint8_t* table) {
  __m512i parts[4], found[2];
  NN2CODE_UNROLL
  for (int i = 0; i < 4; ++i) parts[i] = _mm512_loadu_si512(table + 64 * i);
  NN2CODE_UNROLL
  for (int odd = 0; odd < 2; ++odd) {
    const __m512i top = odd ? x.v : _mm512_slli_epi16(x.v, 8), word = _mm512_srli_epi16(top, 9);
    const __m512i low = _mm512_permutex2var_epi16(parts[0], word, parts[1]);
    const __m512i both =
        _mm512_mask_blend_epi16(_mm512_movepi16_mask(top), low, _mm512_permutex2var_epi16(parts[2], word, parts[3]));
    const __mmask32 is_second = _mm512_test_epi16_mask(top, _mm512_set1_epi16(0x100));
    found[odd] = odd ? _mm512_mask_blend_epi16(is_second, _mm512_slli_epi16(both, 8), both)
                     : _mm512_mask_blend_epi16(is_second, both, _mm512_srli_epi16(both, 8));
  }
  return {_mm512_mask_blend_epi8(0xaaaaaaaaaaaaaaaa, found[0], found[1])};
}

NN2CODE_INLINE Bytes low_nibbles(Bytes x) { return {_mm512_and_si512(x.v, bytes(15).v)}; }
NN2CODE_INLINE Bytes high_nibbles(Bytes x) { return low_nibbles({_mm512_srli_epi16(x.v, 4)}); }
NN2CODE_INLINE Bytes four_bytes(const int8_t* p) { return {_mm512_set1_epi32(read_word(p))}; }

// Without this, GCC copies every sum of a tile in each step, and runs out of registers.
NN2CODE_INLINE Ints pinned(__m512i sum) {
  NN2CODE_PIN(sum);
  return {sum};
}

using DotByte = uint8_t;
NN2CODE_INLINE Bytes splat_items(const DotByte* p) { return {_mm512_set1_epi32(read_word(p))}; }

#if NN2CODE_DOT_PRODUCT
NN2CODE_INLINE Ints dot(Ints sum, Bytes a, Bytes b) {
#if defined(__GNUC__) && !defined(__clang__) && (!defined(NN2CODE_OWN_FLAGS) || defined(__AVX512VNNI__))
  __asm__("vpdpbusd {%2, %1, %0|%0, %1, %2}" : "+v"(sum.v) : "v"(a.v), "v"(b.v));  // GCC would still copy a few sums
  return sum;
#else
  return pinned(_mm512_dpbusd_epi32(sum.v, a.v, b.v));
#endif
}
// The items of two steps: the first's in the even lanes, and the second's in the odd ones.
NN2CODE_INLINE Bytes splat_two_steps(const DotByte* p) {
  int64_t x;
  std::memcpy(&x, p, sizeof x);
  return {_mm512_set1_epi64(x)};
}
NN2CODE_INLINE Bytes even_and_odd(Bytes even, Bytes odd) { return {_mm512_mask_blend_epi32(0xaaaa, even.v, odd.v)}; }
// Swaps each even lane with the next.
template <class Vector>
NN2CODE_INLINE Vector swapped(Vector x) {
  return {_mm512_shuffle_epi32(x.v, _MM_PERM_CDAB)};
}
NN2CODE_INLINE Ints dot(Ints sum, Pairs a, Pairs b) { return pinned(_mm512_dpwssd_epi32(sum.v, a.v, b.v)); }
using NibbleSum = Ints;
NN2CODE_INLINE NibbleSum no_nibbles() { return ints(0); }
NN2CODE_INLINE NibbleSum add_nibbles(NibbleSum sum, Bytes nibbles, Bytes x) { return dot(sum, nibbles, x); }
NN2CODE_INLINE Ints sum_of_nibbles(NibbleSum x) { return x; }
#else
NN2CODE_INLINE Ints dot(Ints sum, Pairs a, Pairs b) {
  return pinned(_mm512_add_epi32(sum.v, _mm512_madd_epi16(a.v, b.v)));
}
// Exact unless `may_saturate(b)`.
NN2CODE_INLINE Ints dot(Ints sum, Bytes a, Bytes b) {
  return dot(sum, Pairs{_mm512_maddubs_epi16(a.v, b.v)}, Pairs{_mm512_set1_epi16(1)});
}
using NibbleSum = Pairs;
NN2CODE_INLINE NibbleSum no_nibbles() { return {_mm512_setzero_si512()}; }
NN2CODE_INLINE NibbleSum add_nibbles(NibbleSum sum, Bytes nibbles, Bytes x) {
  return {pinned(_mm512_add_epi16(sum.v, _mm512_maddubs_epi16(nibbles.v, x.v))).v};
}
NN2CODE_INLINE Ints sum_of_nibbles(NibbleSum x) { return {_mm512_madd_epi16(x.v, _mm512_set1_epi16(1))}; }
// Whether 255 times two neighbouring weights passes 16 bits.
template <int V>
NN2CODE_INLINE bool may_saturate(const Bytes (&weights)[V]) {
  __m512i largest = _mm512_setzero_si512();
  NN2CODE_UNROLL
  for (int v = 0; v < V; ++v)
    largest = _mm512_max_epi16(largest, _mm512_abs_epi16(_mm512_maddubs_epi16(bytes(1).v, weights[v].v)));
  const __m512i excess = _mm512_subs_epu16(largest, _mm512_set1_epi16(128));
  return _mm512_test_epi16_mask(excess, excess) != 0;
}
// Those bytes if they are wanted, with zeros in place of the rest.
NN2CODE_INLINE Bytes second_of_pairs(Bytes x, bool wanted) {
  static constexpr int32_t kMasks[] = {0, ~0x00ff00ff};
  return {_mm512_and_si512(x.v, ints(kMasks[wanted]).v)};
}
#endif
