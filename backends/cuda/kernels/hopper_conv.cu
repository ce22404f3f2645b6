#include "hopper_conv.h"

#include "epilogue.cuh"
#include "hopper.cuh"

namespace NN2CODE_NAMESPACE {
namespace gpu {
namespace {

constexpr int kBlockThreads = 3 * kGroupThreads;

// A tile has Rows pixels and Columns outputs. So many blocks share a multiprocessor, and its shared memory.
template <int Rows, int Columns, int Resident>
struct Tiling {
  static constexpr int kRows = Rows, kColumns = Columns, kResident = Resident;
  static constexpr int kInputBytes = Rows * kTileRowBytes, kStageBytes = (Rows + Columns) * kTileRowBytes;
  static constexpr int kStages = ((227 << 10) / Resident - (3 << 10)) / kStageBytes;
};

struct Walk {
  int pixels, column_tiles, tiles, chunks, steps;  // a step is a chunk of one tap's channels
  int is_pointwise, has_constant_weights, unused;
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

// The steps of all of a block's tiles pass through these stages in turn.
template <class S>
struct Ring {
  Barrier full[S::kStages], empty[S::kStages];

  __device__ static unsigned stage(unsigned step) { return first_tile_address() + step % S::kStages * S::kStageBytes; }
};

// One thread fetches everything. The first weights are on their way while the last kernel still runs.
template <class S>
__device__ void fetch_tiles(Ring<S>& ring, const ConvProblem& p, const Walk& w, const TensorMap& inputs,
                            const TensorMap& weights) {
  auto fetch_weights = [&](unsigned step, int column, int k) {
    Barrier& full = ring.full[step % S::kStages];
    full.arrive_expecting(S::kStageBytes);
#pragma unroll
    for (int i = 0; i < S::kColumns; i += 32)
      copy_tile(ring.stage(step) + S::kInputBytes + i * kTileRowBytes, weights, full, k, 0, (column + i) / 8, 0);
  };
  prefetch(inputs);
  const unsigned early = w.has_constant_weights ? min(w.steps, S::kStages) : 0;
  for (unsigned i = 0; i < early; ++i)
    fetch_weights(i, blockIdx.x % w.column_tiles * S::kColumns, i / w.chunks * p.channels + i % w.chunks * kTileWidth);
  await_inputs();

  unsigned step = 0;
  for (unsigned tile = blockIdx.x; tile < w.tiles; tile += gridDim.x) {
    const unsigned column = tile % w.column_tiles * S::kColumns, pixel = tile / w.column_tiles * S::kRows;
    const unsigned line = pixel / p.out[2], image = line / p.out[1];
    const int top = line % p.out[1] * p.stride[1] - p.before[1], left = pixel % p.out[2] * p.stride[2] - p.before[2];
    for (int j = 0; j < p.size[1]; ++j) {
      for (int k = 0; k < p.size[2]; ++k) {
        for (int channel = 0; channel < p.channels; channel += kTileWidth, ++step) {
          if (step >= S::kStages) ring.empty[step % S::kStages].await(step / S::kStages - 1);
          if (step >= early) fetch_weights(step, column, (j * p.size[2] + k) * p.channels + channel);
          Barrier& full = ring.full[step % S::kStages];
          if (w.is_pointwise) {
            copy_tile(ring.stage(step), inputs, full, channel, pixel);
          } else {
            copy_windows(ring.stage(step), inputs, full, channel, left, top, image, k * p.dilation[2],
                         j * p.dilation[1]);
          }
        }
      }
    }
  }
}

// A thread's part of a tile: runs of eight neighbouring outputs, 32 apart, in two rows of every 64. The map of the
// weights orders their rows so that the tensor cores leave them like that.
template <class T, class S>
class Sums {
 public:
  float at[S::kRows / 64][S::kColumns / 8][4];

  __device__ Sums(const ConvProblem& p, const Walk& w, const Epilogue& e, unsigned tile)
      : row_(tile / w.column_tiles * S::kRows + threadIdx.x / 32 % 4 * 16 + threadIdx.x % 32 / 4),
        column_(tile % w.column_tiles * S::kColumns + threadIdx.x % 4 * 8),
        pixels_(w.pixels),
        outputs_(p.outputs) {
#pragma unroll
    for (int run = 0; run < kRuns; ++run) {
      float bias[8] = {};
      if (e.biases) read_pack<float>(e.biases, column_of(run), bias);
#pragma unroll
      for (int i = 0; i < kRows * 8; ++i) sum(i / 8, run, i % 8) = bias[i % 8];
    }
  }

  __device__ void add(const void* residual) {
#pragma unroll
    for (int i = 0; i < kRows * kRuns; ++i) {
      float other[8];
      read_pack<T>(residual, int64_t{min(row_of(i / kRuns), pixels_ - 1)} * outputs_ + column_of(i % kRuns), other);
#pragma unroll
      for (int k = 0; k < 8; ++k) sum(i / kRuns, i % kRuns, k) += other[k];
    }
  }

  __device__ void finish(const Epilogue& e, void* y) {
    if (e.activation == Activation::gelu) return store(y, [](float x) { return quick::gelu(x); });
    if (e.activation == Activation::gelu_tanh) return store(y, [](float x) { return quick::gelu_tanh(x); });
    if (e.activation == Activation::silu) return store(y, [](float x) { return quick::silu(x); });
    if (e.activation == Activation::hard_swish) return store(y, [](float x) { return quick::hard_swish(x); });
    store(y, [&](float x) { return clamp_keeping_nan(x, e.low, e.high); });
  }

 private:
  static constexpr int kRows = S::kRows / 32, kRuns = S::kColumns / 32;

  __device__ float& sum(int row, int run, int k) { return at[row / 2][run * 4 + k / 2][row % 2 * 2 + k % 2]; }
  __device__ int row_of(int row) const { return row_ + row / 2 * 64 + row % 2 * 8; }
  __device__ int column_of(int run) const { return min(column_ + run * 32, outputs_ - 8); }

  template <class Function>
  __device__ void store(void* y, Function function) {
#pragma unroll
    for (int i = 0; i < kRows * kRuns; ++i) {
      const int row = row_of(i / kRuns), column = column_ + i % kRuns * 32;
      float x[8];
#pragma unroll
      for (int k = 0; k < 8; ++k) x[k] = function(sum(i / kRuns, i % kRuns, k));
      if (row < pixels_ && column < outputs_) write_pack<T>(y, int64_t{row} * outputs_ + column, x);
    }
  }

  int row_, column_, pixels_, outputs_;
};

// Two groups take the block's tiles in turn, so that one has the tensor cores while the other stores.
template <class T, class S>
__device__ void multiply_tiles(Ring<S>& ring, const ConvProblem& p, const Walk& w, const Epilogue& e, int group) {
  await_inputs();
  for (unsigned turn = group, tile; (tile = blockIdx.x + turn * gridDim.x) < w.tiles; turn += 2) {
    Sums<T, S> sums(p, w, e, tile);
    if (e.other) sums.add(e.other);
    if (turn) group ? pass_gate<2>() : pass_gate<1>();
    const unsigned first = turn * w.steps, end = first + w.steps;
    auto release = [&](unsigned step) {
      if (threadIdx.x % 32 == 0) ring.empty[step % S::kStages].arrive();
    };
    for (auto& half : sums.at) pin(half);
    unsigned step = first;
#pragma unroll 1
    do {
      ring.full[step % S::kStages].await(step / S::kStages);
      const uint64_t inputs = tile_at(ring.stage(step)), weights = tile_at(ring.stage(step) + S::kInputBytes);
      begin_products();
#pragma unroll
      for (int k = 0; k < kTileRowBytes; k += 32) {
#pragma unroll
        for (int i = 0; i < S::kRows / 64; ++i)
          start_product<T>(sums.at[i], inputs + (i * 64 * kTileRowBytes + k) / 16, weights + k / 16);
      }
      end_products();
      await_products<1>();
      if (step > first) release(step - 1);
    } while (++step < end);
    if (tile + gridDim.x < w.tiles) group ? open_gate<1>() : open_gate<2>();
    await_products<0>();
    for (auto& half : sums.at) pin(half);
    release(end - 1);
    sums.finish(e, p.y);
  }
}

#endif

template <class T, class S>
__global__ void __launch_bounds__(kBlockThreads, S::kResident)
    hopper_kernel(const __grid_constant__ TensorMap inputs, const __grid_constant__ TensorMap weights,
                  const __grid_constant__ ConvProblem p, const __grid_constant__ Walk w,
                  const __grid_constant__ Epilogue e) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  __shared__ Ring<S> ring;
  if (threadIdx.x < S::kStages) ring.full[threadIdx.x].start(1), ring.empty[threadIdx.x].start(kGroupThreads / 32);
  __syncthreads();
  const int warp = warp_number(), group = warp / 4;
  if (group == 2) {
    if constexpr (S::kResident == 1) keep_only_registers<40>();
    if (warp % 4 == 0 && is_elected()) fetch_tiles(ring, p, w, inputs, weights);
  } else {
    if constexpr (S::kResident == 1) take_registers<232>();
    multiply_tiles<T>(ring, p, w, e, group);
  }
#endif
}

template <class S>
void run_tiles(const ConvProblem& p, const Epilogue& e) {
  Device& gpu = device();
  const int64_t taps = int64_t{p.size[1]} * p.size[2], depth = taps * p.channels;
  Walk w = {};
  w.pixels = int(p.pixels()), w.column_tiles = int(ceil_div(p.outputs, S::kColumns));
  w.tiles = int(ceil_div(w.pixels, S::kRows)) * w.column_tiles;
  w.chunks = int(ceil_div(p.channels, kTileWidth)), w.steps = int(taps) * w.chunks;
  w.is_pointwise = p.is_pointwise(), w.has_constant_weights = gpu.weights.holds(p.weights);
  const TensorMap inputs =
      w.is_pointwise ? map_tiles(p.x, p.channels, {{w.pixels, p.channels, S::kRows}}) : map_windows(p, S::kRows);
  const TensorMap weights =
      map_tiles(p.weights, depth, {{2, depth, 2}, {p.outputs / 8, 8 * depth, 4}, {4, 2 * depth, 4}});

  const int64_t blocks = least(w.tiles, gpu.multiprocessors * S::kResident);
  const int64_t stages = least(ceil_div(w.tiles, blocks) * w.steps, S::kStages);
  const auto kernel = for_half<void (*)(TensorMap, TensorMap, ConvProblem, Walk, Epilogue)>(
      p.x_dtype, [](auto half) { return hopper_kernel<decltype(half), S>; });
  gpu.tape.launch(kernel, {blocks, kBlockThreads, stages * S::kStageBytes + kTileAlignment}, inputs, weights, p, w, e);
}

void (*const kVariants[])(const ConvProblem&, const Epilogue&) = {
    run_tiles<Tiling<64, 192, 1>>, run_tiles<Tiling<128, 128, 1>>, run_tiles<Tiling<128, 96, 1>>,
    run_tiles<Tiling<128, 64, 1>>, run_tiles<Tiling<64, 128, 1>>,  run_tiles<Tiling<64, 64, 2>>,
    run_tiles<Tiling<64, 32, 2>>,
};

// The sums start as the bias and the residual, and one function follows.
bool takes(const Epilogue& e, DType dtype) {
  const Activation f = e.activation;
  const bool is_quick =
      f == Activation::gelu || f == Activation::gelu_tanh || f == Activation::silu || f == Activation::hard_swish;
  const bool adds_first = !e.is_late || (f == Activation::none && !e.clamps());
  return !e.scales && (f == Activation::none || (is_quick && !e.clamps())) &&
         (!e.other || (e.other_dtype == dtype && adds_first));
}

}  // namespace

std::vector<Method<ConvProblem>> hopper_methods(const ConvProblem& p, const Epilogue& e, const std::string& recipe) {
  const int64_t weights = int64_t{p.outputs} * p.size[1] * p.size[2] * p.channels;
  const bool fits = p.x_dtype != float32 && p.y_dtype == p.x_dtype && p.groups == 1 && p.channels &&
                    takes(e, p.y_dtype) && weights < 1 << 30 && p.pixels() * p.outputs < int64_t{1} << 31 &&
                    moves_in_eights(p.channels | p.outputs, {p.x, p.weights, p.y}, e) && has_hopper_kernels() &&
                    (p.is_pointwise() || can_map_windows(p));
  return variants<ConvProblem>(
      int(std::size(kVariants)), recipe, [&](int) { return fits; },
      [](int variant, const ConvProblem& q, const Epilogue& f) { kVariants[variant](q, f); });
}

}  // namespace gpu
}  // namespace NN2CODE_NAMESPACE
