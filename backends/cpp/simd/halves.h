// 16-bit floats, for storage only.
#pragma once

#include <cstring>

#include "../runtime/config.h"

namespace NN2CODE_NAMESPACE {

template <class To, class From>
NN2CODE_ANYWHERE To same_bits(From from) {
  To to;
  std::memcpy(&to, &from, sizeof to);
  return to;
}

struct Float16 {
  uint16_t bits;

  NN2CODE_ANYWHERE float widen() const {
#ifdef __CUDA_ARCH__
    float wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(bits));
    return wide;
#else
    const uint32_t sign = uint32_t{bits & 0x8000u} << 16, rest = bits & 0x7fffu;
    if (rest < 0x400) return same_bits<float>(sign | same_bits<uint32_t>(static_cast<float>(rest) * 0x1p-24f));
    return same_bits<float>(sign | ((rest << 13) + (rest >= 0x7c00 ? 224u << 23 : 112u << 23)));
#endif
  }

  // To the nearest, ties to even.
  NN2CODE_ANYWHERE static Float16 narrow(float x) {
#ifdef __CUDA_ARCH__
    Float16 half;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half.bits) : "f"(x));
    return half;
#else
    const uint32_t sign = same_bits<uint32_t>(x) >> 16 & 0x8000, rest = same_bits<uint32_t>(x) & 0x7fffffff;
    uint32_t half;
    if (rest >= 143u << 23) {
      half = rest > 0x7f800000 ? 0x7e00 : 0x7c00;
    } else if (rest < 113u << 23) {  // beside 0.5, a float's last bit is worth the smallest subnormal half
      half = same_bits<uint32_t>(same_bits<float>(rest) + 0.5f) & 0x7ff;
    } else {
      half = (rest - (112u << 23) + 0xfff + (rest >> 13 & 1)) >> 13;
    }
    return {static_cast<uint16_t>(sign | half)};
#endif
  }
};

struct BFloat16 {
  uint16_t bits;

  NN2CODE_ANYWHERE float widen() const { return same_bits<float>(uint32_t{bits} << 16); }

  NN2CODE_ANYWHERE static BFloat16 narrow(float x) {
    const uint32_t all = same_bits<uint32_t>(x);
    return {static_cast<uint16_t>(x != x ? 0x7fc0 : (all + 0x7fff + (all >> 16 & 1)) >> 16)};
  }
};

}  // namespace NN2CODE_NAMESPACE
