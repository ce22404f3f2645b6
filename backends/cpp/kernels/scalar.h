// Every scalar function, for every type. Integers wrap around, and no input has an undefined result.
#pragma once

#include "../simd/halves.h"

#include <cmath>
#include <type_traits>

namespace NN2CODE_NAMESPACE {
namespace scalar {

template <class T>
constexpr bool is_float = std::is_floating_point_v<T>;
// The type in which arithmetic on T cannot overflow undefinedly.
template <class T>
using Wrapping = std::conditional_t<is_float<T>, T, std::conditional_t<sizeof(T) == 8, uint64_t, unsigned long>>;

template <class T>
using Bits = std::conditional_t<(sizeof(T) > 2), std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>,
                                std::conditional_t<sizeof(T) == 2, uint16_t, uint8_t>>;

// GCC finds few vectors for a `bool` from memory.
NN2CODE_ANYWHERE inline uint8_t as_byte(bool a) { return same_bits<uint8_t>(a); }

template <class T>
NN2CODE_ANYWHERE bool is_negative([[maybe_unused]] T a) {
  if constexpr (std::is_signed_v<T>) {
    return a < 0;
  } else {
    return false;
  }
}

template <class T>
NN2CODE_ANYWHERE T add(T a, T b) {
  return static_cast<T>(Wrapping<T>(a) + Wrapping<T>(b));
}
template <class T>
NN2CODE_ANYWHERE T sub(T a, T b) {
  return static_cast<T>(Wrapping<T>(a) - Wrapping<T>(b));
}
template <class T>
NN2CODE_ANYWHERE T mul(T a, T b) {
  return static_cast<T>(Wrapping<T>(a) * Wrapping<T>(b));
}
// Rounded once or twice, as suits the processor.
template <class T>
NN2CODE_ANYWHERE T fma(T a, T b, T c) {
  return a * b + c;
}
template <class T>
NN2CODE_ANYWHERE T neg(T a) {
  return mul(a, static_cast<T>(-1));
}
template <class T>
NN2CODE_ANYWHERE T abs(T a) {
  return is_negative(a) ? neg(a) : add(a, T(0));
}
template <class T>
NN2CODE_ANYWHERE T sign(T a) {
  return a > T(0) ? T(1) : is_negative(a) ? static_cast<T>(-1) : a;
}
template <class T>
NN2CODE_ANYWHERE bool is_nan(T a) {
  return a != a;
}
template <class T>
NN2CODE_ANYWHERE T min(T a, T b) {
  const T lower = a < b ? a : b;
  return is_nan(a) ? a : lower;
}
template <class T>
NN2CODE_ANYWHERE T max(T a, T b) {
  const T higher = a > b ? a : b;
  return is_nan(a) ? a : higher;
}
template <class T>
NN2CODE_ANYWHERE T relu(T a) {
  return is_negative(a) ? T(0) : a;
}
template <class T>
NN2CODE_ANYWHERE T prelu(T a, T slope) {
  return is_negative(a) ? mul(a, slope) : a;
}
template <class T>
NN2CODE_ANYWHERE T clamp(T a, T low, T high) {
  const T raised = a < low ? low : a;  // a NaN comes through, and the bounds are none
  return high < raised ? high : raised;
}
// `chosen` is 0 or 1. With a branch, compilers would load or compute only one of the two, and give up on vectors.
template <class T, class Flag>
NN2CODE_ANYWHERE T blend(Flag chosen, T a, T b) {
#ifdef __CUDA_ARCH__
  return chosen ? a : b;
#else
  const Bits<T> first = same_bits<Bits<T>>(a), second = same_bits<Bits<T>>(b);
  const auto bits = static_cast<Bits<T>>(second ^ ((first ^ second) & (0 - Wrapping<Bits<T>>(chosen))));
  if constexpr (std::is_same_v<T, bool>) {
    return bits != 0;
  } else {
    return same_bits<T>(bits);
  }
#endif
}
template <class T>
NN2CODE_ANYWHERE T where(bool chosen, T a, T b) {
  return blend(as_byte(chosen), a, b);
}

template <class T>
NN2CODE_ANYWHERE T div(T a, T b) {
  if constexpr (is_float<T>) {
    return a / b;
#if (defined(NN2CODE_X86) || defined(NN2CODE_ARM64)) && !defined(__CUDA_ARCH__)
  } else if constexpr (sizeof(T) < 4 || std::is_same_v<T, int32_t>) {
    // Only floats divide in vectors, and these have the bits to be exact. A divisor of 0 or -1 becomes a factor.
    using Real = std::conditional_t<sizeof(T) < 4, float, double>;
    const int32_t change = (b == 0) + 2 * (b + 1u == 0);
    return static_cast<T>(mul(static_cast<int32_t>(Real(a) / Real(b + change)), 1 - change));
#endif
  } else {
    return b == 0 ? T(0) : is_negative(b) && b == static_cast<T>(-1) ? neg(a) : static_cast<T>(a / b);
  }
}

template <class T>
NN2CODE_ANYWHERE T rem(T a, T b) {
  if constexpr (is_float<T>) {
    return std::fmod(a, b);
  } else {
    return b == 0 ? T(0) : sub(a, mul(div(a, b), b));
  }
}

template <class T>
NN2CODE_ANYWHERE T mod(T a, T b) {
  const T rest = rem(a, b);
  return rest != 0 && is_negative(rest) != is_negative(b) ? add(rest, b) : rest;
}

template <class T>
NN2CODE_ANYWHERE T floor_div(T a, T b) {
  if constexpr (is_float<T>) {
    return b == 0 ? a / b : std::round((a - rem(a, b)) / b) - T(mod(a, b) != rem(a, b));
  } else {
    return sub(div(a, b), T(mod(a, b) != rem(a, b)));
  }
}

template <class T>
NN2CODE_ANYWHERE T pow(T a, T b) {
  if constexpr (is_float<T>) {
    return std::pow(a, b);
  } else {
    if (is_negative(b) && abs(a) != 1) return 0;
    T result = 1;
    for (uint64_t bits = static_cast<uint64_t>(b); bits; bits >>= 1, a = mul(a, a))
      result = bits & 1 ? mul(result, a) : result;
    return result;
  }
}

template <class T>
NN2CODE_ANYWHERE bool equal(T a, T b) {
  return a == b;
}
template <class T>
NN2CODE_ANYWHERE bool not_equal(T a, T b) {
  return a != b;
}
template <class T>
NN2CODE_ANYWHERE bool less(T a, T b) {
  return a < b;
}
template <class T>
NN2CODE_ANYWHERE bool less_equal(T a, T b) {
  return a <= b;
}
template <class T>
NN2CODE_ANYWHERE bool greater(T a, T b) {
  return a > b;
}
template <class T>
NN2CODE_ANYWHERE bool greater_equal(T a, T b) {
  return a >= b;
}

template <class T>
NN2CODE_ANYWHERE T bit_and(T a, T b) {
  return static_cast<T>(a & b);
}
template <class T>
NN2CODE_ANYWHERE T bit_or(T a, T b) {
  return static_cast<T>(a | b);
}
template <class T>
NN2CODE_ANYWHERE T bit_xor(T a, T b) {
  return static_cast<T>(a ^ b);
}
template <class T>
NN2CODE_ANYWHERE T bit_not(T a) {
  if constexpr (std::is_same_v<T, bool>) {
    return as_byte(a) == 0;
  } else {
    return bit_xor(a, static_cast<T>(-1));
  }
}
template <class T>
NN2CODE_ANYWHERE bool is_too_far(T shift) {
  return static_cast<uint64_t>(shift) >= 8 * sizeof(T);
}
template <class T>
NN2CODE_ANYWHERE T shift_left(T a, T b) {
  return is_too_far(b) ? T(0) : static_cast<T>(Wrapping<T>(a) << b);
}
template <class T>
NN2CODE_ANYWHERE T shift_right(T a, T b) {
  return static_cast<T>(is_too_far(b) ? (is_negative(a) ? -1 : 0) : a >> b);
}

#define NN2CODE_STANDARD_FUNCTION(name, standard) \
  template <class T>                              \
  NN2CODE_ANYWHERE auto name(T a) {               \
    return std::standard(a);                      \
  }
NN2CODE_STANDARD_FUNCTION(floor, floor)
NN2CODE_STANDARD_FUNCTION(ceil, ceil)
NN2CODE_STANDARD_FUNCTION(trunc, trunc)
NN2CODE_STANDARD_FUNCTION(round, rint)
NN2CODE_STANDARD_FUNCTION(round_away, round)
NN2CODE_STANDARD_FUNCTION(sqrt, sqrt)
NN2CODE_STANDARD_FUNCTION(exp, exp)
NN2CODE_STANDARD_FUNCTION(exp_of_negative, exp)
NN2CODE_STANDARD_FUNCTION(expm1, expm1)
NN2CODE_STANDARD_FUNCTION(log, log)
NN2CODE_STANDARD_FUNCTION(sin, sin)
NN2CODE_STANDARD_FUNCTION(cos, cos)
NN2CODE_STANDARD_FUNCTION(tan, tan)
NN2CODE_STANDARD_FUNCTION(asin, asin)
NN2CODE_STANDARD_FUNCTION(acos, acos)
NN2CODE_STANDARD_FUNCTION(atan, atan)
NN2CODE_STANDARD_FUNCTION(sinh, sinh)
NN2CODE_STANDARD_FUNCTION(cosh, cosh)
NN2CODE_STANDARD_FUNCTION(tanh, tanh)
NN2CODE_STANDARD_FUNCTION(asinh, asinh)
NN2CODE_STANDARD_FUNCTION(acosh, acosh)
NN2CODE_STANDARD_FUNCTION(atanh, atanh)
NN2CODE_STANDARD_FUNCTION(erf, erf)
#undef NN2CODE_STANDARD_FUNCTION

// The library's is several times slower than its `log`. What the sum rounds away is added to first order.
template <class T>
NN2CODE_ANYWHERE T log1p(T a) {
  const T sum = a + 1, lost = (a - (sum - 1)) / sum;
  return sum == 1 ? a : std::log(sum) + (is_nan(lost) ? 0 : lost);
}
template <class T>
NN2CODE_ANYWHERE bool is_inf(T a) {
  return std::isinf(a);
}
template <class T>
NN2CODE_ANYWHERE T atan2(T a, T b) {
  return std::atan2(a, b);
}
template <class T>
NN2CODE_ANYWHERE T rsqrt(T a) {
  return 1 / std::sqrt(a);
}
template <class T>
NN2CODE_ANYWHERE T sigmoid(T a) {
  return a < 0 ? std::exp(a) / (1 + std::exp(a)) : 1 / (1 + std::exp(-a));
}
template <class T>
NN2CODE_ANYWHERE T softplus(T a) {
  return relu(a) + std::log1p(std::exp(-std::fabs(a)));
}
template <class T>
NN2CODE_ANYWHERE T silu(T a) {
  return a * sigmoid(a);
}
template <class T>
NN2CODE_ANYWHERE T hard_swish(T a) {
  return a * clamp<T>(a / 6 + T(0.5), 0, 1);
}
template <class T>
NN2CODE_ANYWHERE T gelu(T a) {
  return a * T(0.5) * std::erfc(a * T(-0.70710678118654752));
}
template <class T>
NN2CODE_ANYWHERE T gelu_tanh(T a) {
  return a * sigmoid(T(1.5957691216057308) * (a + T(0.044715) * a * a * a));
}

template <class T>
constexpr bool is_half = std::is_same_v<T, Float16> || std::is_same_v<T, BFloat16>;

// Floats are cut toward zero and then wrap around, like integers.
template <class To, class From>
NN2CODE_ANYWHERE To cast(From a) {
  if constexpr (is_half<From>) {
    return cast<To>(a.widen());
  } else if constexpr (is_half<To>) {
    return To::narrow(static_cast<float>(a));
  } else if constexpr (std::is_same_v<To, bool>) {
    return a != From(0);
  } else if constexpr (std::is_same_v<From, bool>) {
    return static_cast<To>(as_byte(a));
  } else if constexpr (is_float<From> && !is_float<To>) {
    if (std::is_same_v<To, uint64_t> && a >= From(0x1p63) && a < From(0x1p64)) return static_cast<To>(a);
    constexpr From top = From(sizeof(From) == 4 ? 0x1p63 - 0x1p39 : 0x1p63 - 0x1p10);  // the last below 2^63
    return static_cast<To>(static_cast<int64_t>(blend(is_nan(a), From(0), clamp(a, From(-0x1p63), top))));
  } else {
    return static_cast<To>(a);
  }
}

// A negative index counts from the end.
template <class T>
NN2CODE_ANYWHERE T from_end(T index, T size) {
  return index < 0 ? index + size : index;
}

}  // namespace scalar
}  // namespace NN2CODE_NAMESPACE
