#include "depthwise_tiles.h"

#include "divisor.cuh"
#include "epilogue.cuh"

namespace NN2CODE_NAMESPACE {
namespace gpu {
namespace {

constexpr int kBlockThreads = 128;

// A thread computes Down x Across pixels of a few channels, so that it widens each input once for many products.
template <int Height, int Width, int Stride, int Down, int Across, int Channels>
struct Tile {
  static constexpr int kHeight = Height, kWidth = Width, kStride = Stride;
  static constexpr int kDown = Down, kAcross = Across, kChannels = Channels;
  static constexpr int kRows = (Down - 1) * Stride + Height, kColumns = (Across - 1) * Stride + Width;
};

struct Counts {
  Divisor packs, across, down;
};

template <class T, class S>
__global__ void __launch_bounds__(kBlockThreads, 3)
    depthwise_tile_kernel(unsigned count, const __grid_constant__ ConvProblem p, const __grid_constant__ Counts counts,
                          const __grid_constant__ Epilogue e) {
  constexpr int N = S::kChannels;
  unsigned image = min(thread_index(), count - 1);
  const int channel = counts.packs.take_remainder(image) * N, column = counts.across.take_remainder(image) * S::kAcross;
  const int row = counts.down.take_remainder(image) * S::kDown;
  const int top = row * p.stride[1] - p.before[1], left = column * S::kStride - p.before[2];
  const T* const x =
      static_cast<const T*>(p.x) + (((int(image) * p.in[1] + top) * p.in[2] + left) * p.channels + channel);
  float bias[N] = {}, weights[S::kHeight][S::kWidth][N], sums[S::kDown * S::kAcross][N];
  Halves<T, N> inputs[S::kRows][S::kColumns], taps[S::kHeight][S::kWidth];
  auto fetch_row = [&](int i) {
#pragma unroll
    for (int k = 0; k < S::kWidth && i < S::kHeight; ++k)
      taps[i][k] = {static_cast<const T*>(p.weights) + ((i * S::kWidth + k) * p.channels + channel), true};
    const T* const line = x + i * p.in[2] * p.channels;
    const unsigned width = unsigned(top + i) < p.in[1] ? p.in[2] : 0;
#pragma unroll
    for (int c = 0; c < S::kColumns && i < S::kRows; ++c)
      inputs[i][c] = {line + c * p.channels, unsigned(left + c) < width};
  };
  if (e.biases) read_pack<float>(e.biases, channel, bias);
#pragma unroll
  for (int i = 0; i < S::kDown * S::kAcross * N; ++i) sums[i / N][i % N] = bias[i % N];
  await_inputs();

  constexpr int kAhead = S::kWidth == 3 ? 3 : S::kWidth == 5 ? 2 : 1;  // as many rows as the registers hold
#pragma unroll
  for (int i = 0; i < kAhead; ++i) fetch_row(i);
#pragma unroll
  for (int i = 0; i < S::kRows; ++i) {
    fetch_row(i + kAhead);
#pragma unroll
    for (int k = 0; k < S::kWidth * N && i < S::kHeight; ++k) weights[i][k / N][k % N] = taps[i][k / N][k % N];
#pragma unroll
    for (int c = 0; c < S::kColumns; ++c) {
#pragma unroll
      for (int pixel = 0; pixel < S::kDown * S::kAcross; ++pixel) {
        const int j = i - pixel / S::kAcross * S::kStride, k = c - pixel % S::kAcross * S::kStride;
        if (j < 0 || j >= S::kHeight || k < 0 || k >= S::kWidth) continue;
#pragma unroll
        for (int n = 0; n < N; ++n) sums[pixel][n] += inputs[i][c][n] * weights[j][k][n];
      }
    }
  }

  if (thread_index() >= count) return;
  with_quick_function(e, [&](auto function) {
#pragma unroll
    for (int i = 0; i < S::kDown * S::kAcross * N; ++i) sums[i / N][i % N] = function(sums[i / N][i % N]);
  });
  T* const y = static_cast<T*>(p.y) + (((int(image) * p.out[1] + row) * p.out[2] + column) * p.channels + channel);
#pragma unroll
  for (int pixel = 0; pixel < S::kDown * S::kAcross; ++pixel) {
    const int i = pixel / S::kAcross, c = pixel % S::kAcross;
    if (row + i < p.out[1] && column + c < p.out[2]) write_pack<T>(y, (i * p.out[2] + c) * p.channels, sums[pixel]);
  }
}

struct Variant {
  bool (*applies)(const ConvProblem&);
  void (*launch)(const ConvProblem&, const Epilogue&);
};

template <class S>
Variant variant_of() {
  auto applies = [](const ConvProblem& p) {
    return p.size[1] == S::kHeight && p.size[2] == S::kWidth && p.stride[2] == S::kStride &&
           (p.stride[1] == S::kStride || S::kDown == 1) && p.channels % S::kChannels == 0;
  };
  auto launch = [](const ConvProblem& p, const Epilogue& e) {
    const Counts counts = {Divisor(p.channels / S::kChannels), Divisor(ceil_div(p.out[2], S::kAcross)),
                           Divisor(ceil_div(p.out[1], S::kDown))};
    const auto kernel = for_half<void (*)(unsigned, ConvProblem, Counts, Epilogue)>(
        p.x_dtype, [](auto half) { return depthwise_tile_kernel<decltype(half), S>; });
    const int64_t count = int64_t{p.batch} * counts.down.value * counts.across.value * counts.packs.value;
    launch_each<kBlockThreads>(kernel, count, p, counts, e);
  };
  return {applies, launch};
}

// Large tiles share more loads, and small ones fill the GPU sooner.
const Variant kVariants[] = {
    variant_of<Tile<3, 3, 1, 2, 4, 4>>(), variant_of<Tile<3, 3, 1, 2, 2, 2>>(), variant_of<Tile<3, 3, 2, 2, 2, 4>>(),
    variant_of<Tile<3, 3, 2, 1, 2, 2>>(), variant_of<Tile<5, 5, 1, 2, 7, 2>>(), variant_of<Tile<5, 5, 1, 2, 4, 2>>(),
    variant_of<Tile<5, 5, 2, 4, 4, 2>>(), variant_of<Tile<5, 5, 2, 2, 2, 2>>(), variant_of<Tile<7, 7, 1, 2, 7, 2>>(),
    variant_of<Tile<7, 7, 1, 2, 4, 2>>(), variant_of<Tile<7, 7, 2, 2, 4, 2>>(), variant_of<Tile<1, 3, 1, 1, 8, 4>>(),
    variant_of<Tile<1, 5, 1, 1, 8, 4>>(), variant_of<Tile<1, 7, 1, 1, 8, 4>>(),
};

void run_variant(int variant, const ConvProblem& p, const Epilogue& e) {
  if (e.has_quick_function() && !e.other) return kVariants[variant].launch(p, e);
  kVariants[variant].launch(p, Epilogue().bias(e.biases));
  const Tensor y(p.y, p.y_dtype, {p.pixels(), p.outputs});
  apply_epilogue(y, Epilogue(e).bias(nullptr), y);
}

}  // namespace

std::vector<Method<ConvProblem>> depthwise_tile_methods(const ConvProblem& p, const Epilogue& e,
                                                        const std::string& recipe) {
  const bool fits = p.is_flat() && (p.dilation[1] == 1 || p.size[1] == 1) && p.dilation[2] == 1 &&
                    p.x_dtype != float32 && p.weights_dtype == p.x_dtype && p.y_dtype == p.x_dtype &&
                    most(p.inputs(), p.pixels() * p.outputs) < 1 << 30 && moves_in_eights(0, {p.x, p.weights, p.y});
  auto applies = [&](int variant) { return fits && kVariants[variant].applies(p); };
  return variants<ConvProblem>(int(std::size(kVariants)), recipe, applies, run_variant);
}

}  // namespace gpu
}  // namespace NN2CODE_NAMESPACE
