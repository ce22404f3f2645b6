#include "depthwise.h"

#include "windows.cuh"

namespace NN2CODE_NAMESPACE {
namespace gpu {
namespace {

template <int N>
__global__ void depthwise_kernel(unsigned count, ConvProblem p, Epilogue e) {
  await_inputs();
  if (thread_index() >= count) return;
  const Place place(p, thread_index(), N);
  float sums[N] = {}, x[N], w[N];
  place.each_tap(p, [&](int tap, int64_t pixel) {
    read_floats(p.x, p.x_dtype, pixel + place.channel, x);
    read_floats(p.weights, p.weights_dtype, tap * p.channels + place.channel, w);
#pragma unroll
    for (int j = 0; j < N; ++j) sums[j] += x[j] * w[j];
  });
  Finisher<N>(e, place.channel, p.y, p.y_dtype)(sums, place.result(p));
}

constexpr int kStripThreads = 128;

// A window of any height whose rows are `Side` wide. A thread's neighbouring outputs share their loads.
template <class T, int Side, int Stride, int Pixels>
__global__ void __launch_bounds__(kStripThreads)
    strip_kernel(unsigned count, const __grid_constant__ ConvProblem p, const __grid_constant__ Epilogue e) {
  constexpr int kColumns = (Pixels - 1) * Stride + Side;
  const Place place(p, thread_index(), 8, Pixels);
  const int left = place.at[2] * Stride - p.before[2];
  const T* weights = static_cast<const T*>(p.weights) + place.channel;
  await_inputs();
  if (thread_index() >= count) return;
  float sums[Pixels][8] = {};
  auto add_row = [&](int j) {
    const unsigned y = place.source(p, 1, j);
    const T* line = static_cast<const T*>(p.x) + place.channel;
    const int first = ((place.image * p.in[1] + y) * p.in[2] + left) * p.channels;
    Pack<T, 8> inputs[kColumns] = {};
#pragma unroll
    for (int c = 0; c < kColumns; ++c) {
      if (y < p.in[1] && unsigned(left + c) < p.in[2]) inputs[c] = load<8>(line + (first + c * p.channels));
    }
#pragma unroll
    for (int k = 0; k < Side; ++k) {
      float w[8];
      read_pack<T>(weights, (j * Side + k) * p.channels, w);
#pragma unroll
      for (int i = 0; i < Pixels; ++i) {
#pragma unroll
        for (int n = 0; n < 8; ++n) sums[i][n] += widened(inputs[i * Stride + k][n]) * w[n];
      }
    }
  };
  if (Side == 3 && p.size[1] == 3) {  // all its loads are in flight at once
    add_row(0), add_row(1), add_row(2);
  } else {
#pragma unroll 1
    for (int j = 0; j < p.size[1]; ++j) add_row(j);
  }
  const Finisher<8> finish(e, place.channel, p.y, p.y_dtype);
#pragma unroll
  for (int i = 0; i < Pixels; ++i) {
    if (place.at[2] + i < p.out[2]) finish(sums[i], place.result(p) + i * p.outputs);
  }
}

// More pixels a thread share more loads, and fewer keep more loads in flight.
constexpr int kPixels[] = {1, 2, 4, 7};

using StripKernel = void (*)(unsigned, ConvProblem, Epilogue);

template <class T, int Side>
StripKernel strip_of_side(int stride, int variant) {
  const StripKernel kernels[2][4] = {
      {strip_kernel<T, Side, 1, 1>, strip_kernel<T, Side, 1, 2>, strip_kernel<T, Side, 1, 4>,
       strip_kernel<T, Side, 1, 7>},
      {strip_kernel<T, Side, 2, 1>, strip_kernel<T, Side, 2, 2>, strip_kernel<T, Side, 2, 4>, nullptr}};
  return kernels[stride - 1][variant];
}

StripKernel strip_for(const ConvProblem& p, int variant) {
  return for_half<StripKernel>(p.x_dtype, [&](auto half) {
    using T = decltype(half);
    return (p.size[2] == 3   ? strip_of_side<T, 3>
            : p.size[2] == 5 ? strip_of_side<T, 5>
                             : strip_of_side<T, 7>)(p.stride[2], variant);
  });
}

void run_strips(int variant, const ConvProblem& p, const Epilogue& e) {
  const int64_t strips = int64_t{p.batch} * p.out[1] * ceil_div(p.out[2], kPixels[variant]);
  launch_each<kStripThreads>(strip_for(p, variant), strips * (p.outputs / 8), p, e);
}

std::vector<Method<ConvProblem>> strip_methods(const ConvProblem& p, const Epilogue& e, const std::string& recipe) {
  const bool fits = p.is_flat() && (p.size[2] == 3 || p.size[2] == 5 || p.size[2] == 7) && p.stride[2] <= 2 &&
                    p.dilation[2] == 1 && p.x_dtype == p.weights_dtype && p.x_dtype != float32 &&
                    p.inputs() < 1 << 30 && moves_in_eights(p.channels, {p.x, p.weights, p.y}, e);
  auto applies = [&](int variant) { return fits && strip_for(p, variant); };
  return variants<ConvProblem>(int(std::size(kPixels)), recipe, applies, run_strips);
}

void run_pixels(const ConvProblem& p, const Epilogue& e) {
  const bool eights = moves_in_eights(p.channels, {p.x, p.weights, p.y}, e);
  launch_each(eights ? depthwise_kernel<8> : depthwise_kernel<1>, p.pixels() * p.outputs / (eights ? 8 : 1), p, e);
}

}  // namespace

void depthwise(Context&, const Tensor& x, const Tensor& weights, const Window& window, const Epilogue& e,
               const Tensor& y) {
  const ConvProblem p(x, weights, window, x.columns(), y);
  if (y.size()) run_fastest<ConvProblem>(p.key(kDepthwiseChoice), {{'s', strip_methods}}, run_pixels, p, e);
}

}  // namespace gpu
}  // namespace NN2CODE_NAMESPACE
