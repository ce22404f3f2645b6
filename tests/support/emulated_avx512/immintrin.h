// Stands in for the compiler's header, so that the AVX-512 and VNNI kernels run on any x86 processor through SIMDe.
#pragma once

#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>
#include <simde/x86/f16c.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

// What SIMDe 0.7 lacks or misspells.
typedef simde__mmask16 __mmask16;

inline __m512 emulated_masked_load(__mmask16 mask, const float* from) {
  float lanes[16] = {};
  for (int i = 0; i < 16; ++i) {
    if (mask >> i & 1) lanes[i] = from[i];
  }
  return _mm512_loadu_ps(lanes);
}

inline void emulated_masked_store(float* to, __mmask16 mask, __m512 x) {
  float lanes[16];
  _mm512_storeu_ps(lanes, x);
  for (int i = 0; i < 16; ++i) {
    if (mask >> i & 1) to[i] = lanes[i];
  }
}

inline float emulated_sum(__m512 x) {
  float lanes[16], sum = 0;
  _mm512_storeu_ps(lanes, x);
  for (float lane : lanes) sum += lane;
  return sum;
}

inline __m512 emulated_widen_halves(__m256i x) {
  float lanes[16];
  _mm256_storeu_ps(lanes, _mm256_cvtph_ps(_mm256_extracti128_si256(x, 0)));
  _mm256_storeu_ps(lanes + 8, _mm256_cvtph_ps(_mm256_extracti128_si256(x, 1)));
  return _mm512_loadu_ps(lanes);
}

inline __m512i emulated_widen_words(__m256i x) {
  uint16_t words[16];
  uint32_t lanes[16];
  std::memcpy(words, &x, sizeof words);
  for (int i = 0; i < 16; ++i) lanes[i] = words[i];
  return _mm512_loadu_si512(lanes);
}

#undef _mm512_maskz_loadu_ps
#undef _mm512_mask_storeu_ps
#undef _mm512_reduce_add_ps
#undef _mm512_cvtph_ps
#undef _mm512_cvtepu16_epi32
#define _mm512_maskz_loadu_ps emulated_masked_load
#define _mm512_mask_storeu_ps emulated_masked_store
#define _mm512_reduce_add_ps emulated_sum
#define _mm512_cvtph_ps emulated_widen_halves
#define _mm512_cvtepu16_epi32 emulated_widen_words

#define NN2CODE_PIN(vector) __asm__("" : "+m"(vector))

typedef simde__mmask32 __mmask32;

template <class Lane, class Vector>
std::array<Lane, sizeof(Vector) / sizeof(Lane)> lanes_of(Vector x) {
  std::array<Lane, sizeof(Vector) / sizeof(Lane)> lanes;
  std::memcpy(lanes.data(), &x, sizeof x);
  return lanes;
}

template <class Vector, class Lane, class F>
Vector from_lanes(F f) {
  Lane lanes[sizeof(Vector) / sizeof(Lane)];
  for (size_t i = 0; i < sizeof(Vector) / sizeof(Lane); ++i) lanes[i] = static_cast<Lane>(f(i));
  Vector x;
  std::memcpy(&x, lanes, sizeof x);
  return x;
}

template <class Vector, class To, class From, class Source>
Vector converted(Source x) {
  return from_lanes<Vector, To>([&](size_t i) { return lanes_of<From>(x)[i]; });
}

// A float that does not fit gives the lowest integer.
template <class Vector, class From, class Source>
Vector to_whole(Source x, bool to_nearest) {
  return from_lanes<Vector, int32_t>([&](size_t i) {
    const double real = lanes_of<From>(x)[i];
    return std::fabs(real) < 0x1p31 ? to_nearest ? std::nearbyint(real) : real : -0x1p31;
  });
}

template <class Vector>
void store_some_bytes(void* to, uint64_t mask, Vector x) {
  for (size_t i = 0; i < sizeof x; ++i) {
    if (mask >> i & 1) static_cast<uint8_t*>(to)[i] = lanes_of<uint8_t>(x)[i];
  }
}

inline __m512i emulated_shuffle(__m512i x, int order) {
  return from_lanes<__m512i, int32_t>(
      [&](size_t i) { return lanes_of<int32_t>(x)[i / 4 * 4 + (order >> i % 4 * 2 & 3)]; });
}

inline __m512i emulated_shift(__m512i x, __m512i n) {
  return from_lanes<__m512i, int32_t>(
      [&](size_t i) { return lanes_of<int32_t>(x)[i] >> std::min(lanes_of<uint32_t>(n)[i], 31u); });
}

inline int32_t emulated_maximum(__m512i x) {
  const auto lanes = lanes_of<int32_t>(x);
  return *std::max_element(lanes.begin(), lanes.end());
}

#undef _mm512_madd_epi16
#define _mm512_madd_epi16 simde_mm512_madd_epi16
#define _mm512_cvtepi8_epi32 converted<__m512i, int32_t, int8_t>
#define _mm512_cvtepu8_epi32 converted<__m512i, int32_t, uint8_t>
#define _mm512_cvtepu8_epi16 converted<__m512i, int16_t, uint8_t>
#define _mm512_cvtepi32_ps converted<__m512, float, int32_t>
#define _mm512_cvtepi32_pd converted<__m512d, double, int32_t>
#define _mm512_cvtps_epi32(x) to_whole<__m512i, float>(x, true)
#define _mm512_cvttps_epi32(x) to_whole<__m512i, float>(x, false)
#define _mm512_cvttpd_epi32(x) to_whole<__m256i, double>(x, false)
#define _mm512_mask_storeu_epi8 store_some_bytes
#define _mm256_mask_storeu_epi8 store_some_bytes
#define _mm_mask_storeu_epi8 store_some_bytes
#define _MM_PERM_CDAB 0xb1
#define _MM_PERM_DDBB 0xf5
#define _mm512_shuffle_epi32 emulated_shuffle
#define _mm512_mask_shuffle_epi32(kept, mask, x, order) _mm512_mask_mov_epi32(kept, mask, emulated_shuffle(x, order))
#define _mm512_srav_epi32 emulated_shift
#define _mm512_reduce_max_epi32 emulated_maximum
#define _mm256_dpbusd_avx_epi32 simde_mm256_dpbusd_epi32
#define _mm256_dpwssd_avx_epi32 simde_mm256_dpwssd_epi32
#ifndef _MM_FROUND_NO_EXC
#define _MM_FROUND_NO_EXC SIMDE_MM_FROUND_NO_EXC
#endif

inline float emulated_float_maximum(__m512 x) {
  const auto lanes = lanes_of<float>(x);
  return *std::max_element(lanes.begin(), lanes.end());
}

inline __m256i emulated_narrow_halves(__m512 x, int) {
  const auto lanes = lanes_of<float>(x);
  return _mm256_set_m128i(_mm256_cvtps_ph(_mm256_loadu_ps(&lanes[8]), 0),
                          _mm256_cvtps_ph(_mm256_loadu_ps(&lanes[0]), 0));
}

#undef _mm512_cvtepi32_epi8
#define _mm512_cvtepi32_epi8 converted<__m128i, uint8_t, uint32_t>
#define _mm512_reduce_max_ps emulated_float_maximum
#define _mm512_cvtps_ph emulated_narrow_halves

inline __m512 emulated_scale(__m512 x, __m512 n) {
  return from_lanes<__m512, float>(
      [&](size_t i) { return lanes_of<float>(x)[i] * std::exp2(1.0 * lanes_of<float>(n)[i]); });
}

inline __m512 emulated_round(__m512 x, int) {
  return from_lanes<__m512, float>([&](size_t i) { return std::nearbyint(lanes_of<float>(x)[i]); });
}

#undef _mm512_scalef_ps
#undef _mm512_roundscale_ps
#define _mm512_scalef_ps emulated_scale
#define _mm512_roundscale_ps emulated_round
