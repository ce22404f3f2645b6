// What generated loops call on the GPU.
#pragma once

#include "../kernels/scalar.h"
#include "elements.cuh"

namespace NN2CODE_NAMESPACE {
namespace gpu {

// A negative index counts from the end. One out of range has failed the run, and only must not leave the tensor.
__device__ inline int64_t safe_index(int64_t index, int64_t size) {
  index += index < 0 ? size : 0;
  return static_cast<uint64_t>(index) < static_cast<uint64_t>(size) ? index : 0;
}

// A product is rounded before a sum takes it, as the framework's is.
__device__ inline float times(float a, float b) { return __fmul_rn(a, b); }
__device__ inline double times(double a, double b) { return __dmul_rn(a, b); }

template <class T>
__device__ inline T from_other_lane(T x, int distance) {
  using Carrier = std::conditional_t<(sizeof(T) < 4), int, T>;
  return static_cast<T>(__shfl_xor_sync(kWholeWarp, static_cast<Carrier>(x), distance));
}

// Folds the values of the threads of a block that work on one point, and gives the result to each. There are `Lanes`
// of them, `Apart` threads from each other. All the threads of the block must call it.
template <class T, T (*Fold)(T, T), int Lanes, int Apart, int Threads, int N>
__device__ inline void fold_lanes(T (&x)[N]) {
  constexpr int kSpan = Lanes * Apart;
#pragma unroll
  for (int distance = Apart; distance < kSpan && distance < 32; distance *= 2) {
#pragma unroll
    for (int k = 0; k < N; ++k) x[k] = Fold(x[k], from_other_lane(x[k], distance));
  }
  if constexpr (kSpan > 32 && Lanes > 1) {
    static_assert(Apart <= 32);
    __shared__ T partial[Threads / 32][N][Apart];
    const int warp = threadIdx.x / 32, first = warp / (kSpan / 32) * (kSpan / 32), own = threadIdx.x % Apart;
    // With many warps, a warp's lanes share out the second fold too.
    constexpr int kShares = kSpan <= 128 ? 1 : 32 / Apart < kSpan / 32 ? 32 / Apart : kSpan / 32;
    const int share = threadIdx.x % 32 / Apart % kShares;
    __syncthreads();  // an earlier fold may still be read
    for (int k = 0; k < N && threadIdx.x % 32 < Apart; ++k) partial[warp][k][own] = x[k];
    __syncthreads();
#pragma unroll
    for (int k = 0; k < N; ++k) {
      x[k] = partial[first + share][k][own];
#pragma unroll
      for (int other = kShares; other < kSpan / 32; other += kShares)
        x[k] = Fold(x[k], partial[first + share + other][k][own]);
#pragma unroll
      for (int distance = Apart; distance < Apart * kShares; distance *= 2)
        x[k] = Fold(x[k], from_other_lane(x[k], distance));
    }
  }
}

}  // namespace gpu
}  // namespace NN2CODE_NAMESPACE
