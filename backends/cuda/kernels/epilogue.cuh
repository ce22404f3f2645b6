// The end of a layer's kernel.
#pragma once

#include "../kernels/scalar.h"
#include "elements.cuh"
#include "epilogue.h"

namespace NN2CODE_NAMESPACE {
namespace gpu {

template <int N>
struct Floats {
  float at[N];
};

// The rarer steps of an epilogue, kept out of line so that kernels stay small.
template <int N>
__device__ __noinline__ Floats<N> epilogue_tail(Activation function, const float* slopes, const float* scales,
                                                const float* shifts, int channel, Floats<N> x) {
#pragma unroll
  for (int j = 0; j < N; ++j) {
    float& v = x.at[j];
    if (function == Activation::prelu) v = scalar::prelu(v, slopes[channel + j]);
    if (function == Activation::sigmoid) v = scalar::sigmoid(v);
    if (function == Activation::tanh) v = scalar::tanh(v);
    if (function == Activation::hard_swish) v = scalar::hard_swish(v);
    if (function == Activation::silu) v = scalar::silu(v);
    if (function == Activation::gelu) v = scalar::gelu(v);
    if (function == Activation::gelu_tanh) v = scalar::gelu_tanh(v);
    if (scales) v = v * scales[channel + j] + shifts[channel + j];
  }
  return x;
}

// Calls `use` with the function of an epilogue that `has_quick_function`, unless that changes nothing.
template <class Use>
__device__ void with_quick_function(const Epilogue& e, Use use) {
  if (e.activation == Activation::gelu) return use([](float x) { return quick::gelu(x); });
  if (e.activation == Activation::gelu_tanh) return use([](float x) { return quick::gelu_tanh(x); });
  if (e.activation == Activation::silu) return use([](float x) { return quick::silu(x); });
  if (e.activation == Activation::sigmoid) return use([](float x) { return quick::sigmoid(x); });
  if (e.activation == Activation::hard_swish) return use([](float x) { return quick::hard_swish(x); });
  if (e.low > -INFINITY || e.high < INFINITY) use([&](float x) { return clamp_keeping_nan(x, e.low, e.high); });
}

// Applies the epilogue to the same N channels of several pixels, and stores them.
template <int N>
class Finisher {
 public:
  __device__ Finisher(const Epilogue& e, int channel, void* y, DType dtype)
      : e_(e), channel_(channel), y_(y), dtype_(dtype) {
    if (e.biases) read_pack<float>(e.biases, channel, bias_);
  }

  // `i` is their first element in the result.
  __device__ void operator()(float (&x)[N], int64_t i) const {
    each(x, [&](float v, int j) { return v + bias_[j]; });
    if (e_.other && !e_.is_late) add_residual(x, i);
    if (e_.low > -INFINITY) each(x, [&](float v, int) { return v < e_.low ? e_.low : v; });
    if (e_.high < INFINITY) each(x, [&](float v, int) { return v > e_.high ? e_.high : v; });
    if (e_.activation != Activation::none || e_.scales) activate(x);
    if (e_.other && e_.is_late) add_residual(x, i);
    write_floats(y_, dtype_, i, x);
  }

 private:
  template <class Function>
  __device__ static void each(float (&x)[N], Function function) {
#pragma unroll
    for (int j = 0; j < N; ++j) x[j] = function(x[j], j);
  }

  __device__ void add_residual(float (&x)[N], int64_t i) const {
    float other[N];
    read_floats(e_.other, e_.other_dtype, i, other);
    each(x, [&](float v, int j) { return v + other[j]; });
  }

  __device__ void activate(float (&x)[N]) const {
    const Activation usual = dtype_ == float32 || e_.scales ? Activation::none : e_.activation;
    if (usual == Activation::silu) return each(x, [](float v, int) { return quick::silu(v); });
    if (usual == Activation::sigmoid) return each(x, [](float v, int) { return quick::sigmoid(v); });
    if (usual == Activation::gelu) return each(x, [](float v, int) { return quick::gelu(v); });
    if (usual == Activation::hard_swish) return each(x, [](float v, int) { return quick::hard_swish(v); });
    Floats<N> all = {};
    each(all.at, [&](float, int j) { return x[j]; });
    all = epilogue_tail(e_.activation, e_.slopes, e_.scales, e_.shifts, channel_, all);
    each(x, [&](float, int j) { return all.at[j]; });
  }

  const Epilogue& e_;
  int channel_;
  void* y_;
  DType dtype_;
  float bias_[N] = {};
};

}  // namespace gpu
}  // namespace NN2CODE_NAMESPACE
