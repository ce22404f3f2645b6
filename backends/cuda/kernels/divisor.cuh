// Division by a number that the host knows, in three instructions where the GPU's own takes twenty.
#pragma once

#include "primitives.cuh"

namespace NN2CODE_NAMESPACE {
namespace gpu {

// Both numbers must be below 2^31.
struct Divisor {
  unsigned value = 1, multiplier = 1, shift = 0;

  Divisor() = default;
  explicit Divisor(int64_t by) : value(by > 1 ? unsigned(by) : 1) {
    while (uint64_t{1} << shift < value) ++shift;
    multiplier = unsigned((((uint64_t{1} << shift) - value) << 32) / value + 1);
  }

  __device__ unsigned quotient(unsigned x) const { return (__umulhi(x, multiplier) + x) >> shift; }
  // Leaves the quotient in `x`.
  __device__ int take_remainder(unsigned& x) const {
    const unsigned whole = x;
    return x = quotient(x), int(whole - x * value);
  }
};

}  // namespace gpu
}  // namespace NN2CODE_NAMESPACE
