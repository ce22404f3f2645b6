#include "depthwise.h"

#include "depthwise_tiles.h"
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

void run_pixels(const ConvProblem& p, const Epilogue& e) {
  const bool eights = moves_in_eights(p.channels, {p.x, p.weights, p.y}, e);
  launch_each(eights ? depthwise_kernel<8> : depthwise_kernel<1>, p.pixels() * p.outputs / (eights ? 8 : 1), p, e);
}

}  // namespace

void depthwise(Context&, const Tensor& x, const Tensor& weights, const Window& window, const Epilogue& e,
               const Tensor& y) {
  const ConvProblem p(x, weights, window, x.columns(), y);
  if (y.size()) run_fastest<ConvProblem>(p.key(kDepthwiseChoice), {{'s', depthwise_tile_methods}}, run_pixels, p, e);
}

}  // namespace gpu
}  // namespace NN2CODE_NAMESPACE
