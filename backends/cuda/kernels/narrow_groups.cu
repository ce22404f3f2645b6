#include "narrow_groups.h"

#include "epilogue.cuh"

namespace NN2CODE_NAMESPACE {
namespace gpu {
namespace {

constexpr int kWidth = 32, kSide = 3, kWarps = 4;

// A sum takes its channels in any order, and so do a tile's columns. The orders here let each lane load eight
// neighbouring inputs of a pixel straight into its fragments, and leave it with eight neighbouring outputs.
template <class T>
__global__ void __launch_bounds__(kWarps * 32)
    groups_kernel(const __grid_constant__ ConvProblem p, const __grid_constant__ Epilogue e, int tiles_a_warp) {
  const int lane = threadIdx.x % 32, row = lane / 4, warp = thread_index() / 32, group = warp % p.groups;
  const int channel = group * kWidth + lane % 4 * 8, pixels = p.batch * p.out[1] * p.out[2];
  Pack<unsigned, 4> weights[kSide * kSide][4];
#pragma unroll
  for (int tap = 0; tap < kSide * kSide; ++tap) {
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      const int output = group * kWidth + row / 2 * 8 + j * 2 + row % 2;
      const T* from = static_cast<const T*>(p.weights) + (output * kSide * kSide + tap) * kWidth + lane % 4 * 8;
      weights[tap][j] = load<4>(reinterpret_cast<const unsigned*>(from));
    }
  }
  await_inputs();

  const int first = warp / p.groups * tiles_a_warp * 16, end = min(first + tiles_a_warp * 16, pixels);
  for (int tile = first; tile < end; tile += 16) {
    int top[2], left[2], corner[2];
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const unsigned pixel = min(tile + row + i * 8, pixels - 1), line = pixel / p.out[2], image = line / p.out[1];
      top[i] = (line - image * p.out[1]) * p.stride[1] - p.before[1];
      left[i] = (pixel - line * p.out[2]) * p.stride[2] - p.before[2];
      corner[i] = ((image * p.in[1] + top[i]) * p.in[2] + left[i]) * p.channels + channel;
    }
    float sums[4][4] = {};
#pragma unroll
    for (int tap = 0; tap < kSide * kSide; ++tap) {
      const int down = tap / kSide * p.dilation[1], across = tap % kSide * p.dilation[2];
      Pack<unsigned, 4> x[2] = {};
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        if (unsigned(top[i] + down) >= p.in[1] || unsigned(left[i] + across) >= p.in[2]) continue;
        const T* from = static_cast<const T*>(p.x) + (corner[i] + (down * p.in[2] + across) * p.channels);
        x[i] = load<4>(reinterpret_cast<const unsigned*>(from));
      }
#pragma unroll
      for (int k = 0; k < 4; k += 2) {
        const unsigned a[] = {x[0][k], x[1][k], x[0][k + 1], x[1][k + 1]};
#pragma unroll
        for (int j = 0; j < 4; ++j) multiply_add<T>(sums[j], a, weights[tap][j][k], weights[tap][j][k + 1]);
      }
    }
    const Finisher<8> finish(e, channel, p.y, p.y_dtype);
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      float outputs[8];
#pragma unroll
      for (int j = 0; j < 8; ++j) outputs[j] = sums[j / 2][i * 2 + j % 2];
      if (tile + row + i * 8 < pixels) finish(outputs, int64_t{tile + row + i * 8} * p.outputs + channel);
    }
  }
}

// The variant says how many times the warps fill the GPU.
void run_groups(int variant, const ConvProblem& p, const Epilogue& e) {
  constexpr int kWarpsThatFit = 8;
  const int64_t tiles = ceil_div(p.pixels(), 16), warps = int64_t{device().multiprocessors} * kWarpsThatFit << variant;
  const int64_t tiles_a_warp = ceil_div(tiles, most(warps / p.groups, 1));
  const Grid grid = {ceil_div(ceil_div(tiles, tiles_a_warp) * p.groups, kWarps), kWarps * 32};
  const auto kernel = for_half<void (*)(ConvProblem, Epilogue, int)>(
      p.x_dtype, [](auto half) { return groups_kernel<decltype(half)>; });
  device().tape.launch(kernel, grid, p, e, int(tiles_a_warp));
}

}  // namespace

std::vector<Method<ConvProblem>> narrow_group_methods(const ConvProblem& p, const Epilogue& e,
                                                      const std::string& recipe) {
  const bool fits = device().architecture >= 80 && p.is_flat() && p.size[1] == kSide && p.size[2] == kSide &&
                    p.channels == p.groups * kWidth && p.outputs == p.channels && p.x_dtype != float32 &&
                    most(p.inputs(), p.pixels()) < 1 << 30 && moves_in_eights(kWidth, {p.x, p.weights, p.y}, e);
  return variants<ConvProblem>(2, recipe, [&](int) { return fits; }, run_groups);
}

}  // namespace gpu
}  // namespace NN2CODE_NAMESPACE
