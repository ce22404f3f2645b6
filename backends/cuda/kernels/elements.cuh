// Elements on the GPU: wide loads and stores, floats of any width, and quick functions for 16-bit results.
#pragma once

#include "../runtime/tensor.h"
#include "primitives.cuh"

#include <cmath>

namespace NN2CODE_NAMESPACE {
namespace gpu {

constexpr int kThreads = 256;
constexpr unsigned kWholeWarp = 0xffffffffu;

__device__ inline unsigned thread_index() { return blockIdx.x * blockDim.x + threadIdx.x; }

// N neighbouring elements, which move in words of up to sixteen bytes, and must be aligned to those.
template <class T, int N>
struct Pack {
  static constexpr int kBytes = sizeof(T) * N, kWords = (kBytes + 15) / 16;
  using Short = std::conditional_t<kBytes == 4, unsigned, std::conditional_t<kBytes == 2, uint16_t, uint8_t>>;
  using Word = std::conditional_t<kBytes >= 16, uint4, std::conditional_t<kBytes == 8, uint2, Short>>;

  T at[N];

  __device__ T& operator[](int i) { return at[i]; }
  __device__ const T& operator[](int i) const { return at[i]; }
};

template <int N, class T>
__device__ inline Pack<T, N> load(const T* from) {
  typename Pack<T, N>::Word words[Pack<T, N>::kWords];
#pragma unroll
  for (int i = 0; i < Pack<T, N>::kWords; ++i) words[i] = reinterpret_cast<const typename Pack<T, N>::Word*>(from)[i];
  Pack<T, N> pack;
  memcpy(&pack, words, sizeof pack);
  return pack;
}

// N floats of 16 bits, or zeros. They stay in pairs until they are used, so that nothing waits for the load before.
template <class T, int N>
class Halves {
 public:
  Halves() = default;
  __device__ Halves(const T* from, bool exist) { load_or_zero(pairs_, from, exist); }
  __device__ float operator[](int i) const { return half_of<T>(pairs_[i / 2], i % 2); }

 private:
  unsigned pairs_[N / 2];
};

template <int N, class T>
__device__ inline void store(T* to, const Pack<T, N>& pack) {
  typename Pack<T, N>::Word words[Pack<T, N>::kWords];
  memcpy(words, &pack, sizeof pack);
#pragma unroll
  for (int i = 0; i < Pack<T, N>::kWords; ++i) reinterpret_cast<typename Pack<T, N>::Word*>(to)[i] = words[i];
}

template <class T>
__device__ inline float widened(T x) {
  if constexpr (std::is_same_v<T, float>) {
    return x;
  } else {
    return x.widen();
  }
}

template <class T, int N>
__device__ inline void read_pack(const void* data, int64_t i, float (&x)[N]) {
  const Pack<T, N> pack = load<N>(static_cast<const T*>(data) + i);
#pragma unroll
  for (int j = 0; j < N; ++j) x[j] = widened(pack[j]);
}

template <class T, int N>
__device__ inline void write_pack(void* data, int64_t i, const float (&x)[N]) {
  T* to = static_cast<T*>(data) + i;
  if constexpr (std::is_same_v<T, float>) {
    Pack<float, N> pack;
    memcpy(&pack, x, sizeof pack);
    store(to, pack);
  } else if constexpr (N == 1) {
    *to = T::narrow(x[0]);
  } else {
    Pack<unsigned, N / 2> pairs;
#pragma unroll
    for (int j = 0; j < N / 2; ++j) pairs[j] = pair<T>(x[2 * j], x[2 * j + 1]);
    store(reinterpret_cast<unsigned*>(to), pairs);
  }
}

template <int N>
__device__ inline void read_floats(const void* data, DType dtype, int64_t i, float (&x)[N]) {
  if (dtype == float16) return read_pack<Float16>(data, i, x);
  if (dtype == float32) return read_pack<float>(data, i, x);
  read_pack<BFloat16>(data, i, x);
}

template <int N>
__device__ inline void write_floats(void* data, DType dtype, int64_t i, const float (&x)[N]) {
  if (dtype == float16) return write_pack<Float16>(data, i, x);
  if (dtype == float32) return write_pack<float>(data, i, x);
  write_pack<BFloat16>(data, i, x);
}

__device__ inline float read(const void* data, DType dtype, int64_t i) {
  float x[1];
  return read_floats(data, dtype, i, x), x[0];
}

__device__ inline void write(void* data, DType dtype, int64_t i, float x) {
  const float one[] = {x};
  write_floats(data, dtype, i, one);
}

// `pick(T())` for a 16-bit type. Only the kernels for the types that the model has are compiled; the others are null.
template <class Kernel, class Pick>
Kernel for_half([[maybe_unused]] DType dtype, [[maybe_unused]] Pick pick) {
#ifndef NN2CODE_WITHOUT_FLOAT16
  if (dtype == float16) return pick(Float16());
#endif
#ifndef NN2CODE_WITHOUT_BFLOAT16
  if (dtype == bfloat16) return pick(BFloat16());
#endif
  return nullptr;
}

// Within about 1e-6 of `scalar`'s, in a third of the instructions.
namespace quick {

constexpr float kLog2E = 1.44269504f;

__device__ inline float exp_of_negative(float x) { return quick_exp2(x * kLog2E); }
__device__ inline float sigmoid(float x) { return quick_reciprocal(1 + quick_exp2(x * -kLog2E)); }
__device__ inline float silu(float x) { return x * sigmoid(x); }
__device__ inline float gelu_tanh(float x) { return x * sigmoid(x * (1.59576912f + 0.0713548163f * x * x)); }
__device__ inline float hard_swish(float x) { return x * fminf(fmaxf(x * (1.0f / 6) + 0.5f, 0), 1); }

// With formula 7.1.26 of Abramowitz and Stegun's handbook for half of erfc.
__device__ inline float gelu(float x) {
  const float t = quick_reciprocal(1 + 0.231641888f * fabsf(x));
  const float series = 0.127414796f + t * (-0.142248368f + t * (0.710706871f + t * (-0.726576014f + t * 0.530702714f)));
  const float tail = t * series * quick_exp2(x * x * (-0.5f * kLog2E));
  return x * (x < 0 ? tail : 1 - tail);
}

}  // namespace quick
}  // namespace gpu
}  // namespace NN2CODE_NAMESPACE
