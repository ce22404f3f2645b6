// CUDA's words, and what the target's own primitives.cuh has, for the processor.
#define NN2CODE_CUDA_PRIMITIVES_CUH

#include "../simd/halves.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "cuda_runtime.h"

#define __global__
#define __device__
#define __host__
#define __grid_constant__
#define __launch_bounds__(...)
#define __shared__ static
#define __noinline__

struct alignas(16) uint4 {
  unsigned x, y, z, w;
};
struct alignas(8) uint2 {
  unsigned x, y;
};
struct alignas(8) float2 {
  float x, y;
};

inline int min(int a, int b) { return std::min(a, b); }
inline unsigned min(unsigned a, unsigned b) { return std::min(a, b); }
inline int max(int a, int b) { return std::max(a, b); }
inline float __fmul_rn(float a, float b) { return a * b; }
inline double __dmul_rn(double a, double b) { return a * b; }
inline unsigned __umulhi(unsigned a, unsigned b) { return unsigned(uint64_t{a} * b >> 32); }
inline float __ldcg(const float* from) { return *from; }
inline void __threadfence() {}
inline void __syncthreads() { emulated::await(emulated::block.all); }
inline void __syncwarp() { emulated::exchange(0); }

inline bool __syncthreads_or(bool holds) {
  static bool any;
  __syncthreads(), any = false, __syncthreads(), any |= holds, __syncthreads();
  return any;
}

template <class T>
T __shfl_sync(unsigned, T x, int lane) {
  return emulated::exchange(x)(lane);
}
template <class T>
T __shfl_xor_sync(unsigned all, T x, int distance) {
  return __shfl_sync(all, x, threadIdx.x % 32 ^ distance);
}
template <class T>
T __shfl_up_sync(unsigned all, T x, unsigned distance) {
  return __shfl_sync(all, x, threadIdx.x % 32 - (threadIdx.x % 32 >= distance) * distance);
}

template <class T>
void atomicMin(T* to, T x) {
  *to = std::min(*to, x);
}
inline void atomicMax(int* to, int x) { *to = std::max(*to, x); }
inline unsigned atomicInc(unsigned* to, unsigned top) {
  const unsigned old = *to;
  return *to = old >= top ? 0 : old + 1, old;
}

namespace NN2CODE_NAMESPACE::gpu {

template <class T>
float half_of(unsigned both, bool is_second) {
  return T{uint16_t(both >> 16 * is_second)}.widen();
}

template <int N>
void load_or_zero(unsigned (&words)[N], const void* from, bool exist) {
  if (exist && reinterpret_cast<uintptr_t>(from) % sizeof words) std::abort();
  exist ? std::memcpy(words, from, sizeof words) : std::memset(words, 0, sizeof words);
}

inline float clamp_keeping_nan(float x, float low, float high) { return std::min(std::max(x, low), high); }

inline void await_inputs() {}
inline char* dynamic_shared() { return emulated::block.shared; }
inline float quick_exp2(float x) { return std::exp2(x); }
inline float quick_reciprocal(float x) { return 1 / x; }
inline uint4 load_streaming(const uint4* from) { return *from; }

template <class T>
unsigned pair(float first, float second) {
  return T::narrow(first).bits | unsigned{T::narrow(second).bits} << 16;
}

inline void copy_or_zero(void* to, const void* from, bool exists) {
  const uint4 zeros = {}, bytes = exists ? *static_cast<const uint4*>(from) : zeros;
  emulated::Copy& copy = emulated::self().copies.emplace_back();
  copy.to = to, copy.group = emulated::self().copy_groups, std::memcpy(copy.bytes, &bytes, 16);
  *static_cast<uint4*>(to) = {~0u, ~0u, ~0u, ~0u};
}
inline void end_copy_group() { ++emulated::self().copy_groups; }

template <int Unfinished>
void await_copy_groups() {
  auto& copies = emulated::self().copies;
  auto copy = copies.begin();
  for (; copy != copies.end() && copy->group + Unfinished < emulated::self().copy_groups; ++copy)
    std::memcpy(copy->to, copy->bytes, 16);
  copies.erase(copies.begin(), copy);
}

inline void load_fragments(unsigned (&r)[4], const void* row) {
  const auto rows = emulated::exchange(*static_cast<const uint4*>(row));
  for (int i = 0; i < 4; ++i)
    r[i] = same_bits<std::array<unsigned, 4>>(rows(i * 8 + threadIdx.x % 32 / 4))[threadIdx.x % 4];
}

inline void load_transposed_fragments(unsigned (&r)[4], const void* row) {
  const auto rows = emulated::exchange(*static_cast<const uint4*>(row));
  auto element = [&](int line) -> unsigned {
    return same_bits<std::array<uint16_t, 8>>(rows(line))[threadIdx.x % 32 / 4];
  };
  for (int i = 0; i < 4; ++i)
    r[i] = element(i * 8 + threadIdx.x % 4 * 2) | element(i * 8 + threadIdx.x % 4 * 2 + 1) << 16;
}

template <class T>
void multiply_add(float (&sum)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
  const auto lanes =
      emulated::exchange(same_bits<std::array<T, 12>>(std::array<unsigned, 6>{a[0], a[1], a[2], a[3], b0, b1}));
  for (int i = 0; i < 4; ++i) {
    const int row = threadIdx.x % 32 / 4, column = threadIdx.x % 4 * 2 + i % 2;
    for (int k = 0; k < 16; ++k) {
      sum[i] += lanes(row * 4 + k % 8 / 2)[k / 8 * 4 + i / 2 * 2 + k % 2].widen() *
                lanes(column * 4 + k % 8 / 2)[8 + k / 8 * 2 + k % 2].widen();
    }
  }
}

}  // namespace NN2CODE_NAMESPACE::gpu
