#include "hopper_conv.h"

#include "divisor.cuh"
#include "epilogue.cuh"
#include "hopper.cuh"

namespace NN2CODE_NAMESPACE {
namespace gpu {
namespace {

constexpr int kBlockThreads = 3 * kGroupThreads;

// A tile has Rows pixels and Columns outputs. So many blocks share a multiprocessor, and its shared memory. Two
// `Blocks` take tiles one above the other, and each fetches half of the weights for both, which spares the cache.
template <int Rows, int Columns, int Resident, int Blocks = 1>
struct Tiling {
  static constexpr int kRows = Rows, kColumns = Columns, kResident = Resident, kBlocks = Blocks;
  static constexpr int kInputBytes = Rows * kTileRowBytes, kStageBytes = kInputBytes + Columns * kTileRowBytes;
  static constexpr int kStages = ((227 << 10) / Resident - (3 << 10)) / kStageBytes;
};

struct Walk {
  Divisor column_tiles, width, height;
  int pixels, tiles, steps;  // a step is 64 of one tap's channels
  int is_pointwise, early_steps;
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

// The steps of all of a block's tiles pass through these stages in turn.
template <class S>
struct Ring {
  Barrier full[S::kStages], empty[S::kStages];
};

template <class S>
struct Turn {
  unsigned stage, lap;

  __device__ explicit Turn(unsigned step) : stage(step % S::kStages), lap(step / S::kStages) {}
  __device__ void advance() {
    if (++stage == S::kStages) stage = 0, ++lap;
  }
};

// Where a block's `n`th tile starts.
template <class S>
struct Corner {
  bool exists;
  int pixel, column;

  __device__ Corner(const Walk& w, unsigned n) {
    unsigned tile = (blockIdx.x + n * gridDim.x) / S::kBlocks;
    exists = tile < w.tiles, column = w.column_tiles.take_remainder(tile) * S::kColumns;
    pixel = (tile * S::kBlocks + blockIdx.x % S::kBlocks) * S::kRows;
  }
};

// One thread fetches everything. The first weights are on their way while the last kernel still runs.
template <class S>
__device__ void fetch_tiles(Ring<S>& ring, const ConvProblem& p, const Walk& w, const TensorMap& inputs,
                            const TensorMap& weights) {
  const unsigned stages = first_tile_address();
  auto fetch_weights = [&](unsigned stage, int column, int k) {
    ring.full[stage].arrive_expecting(S::kStageBytes);
#pragma unroll
    for (int i = 0; i < S::kColumns / 32; ++i) {
      const unsigned to = stages + stage * S::kStageBytes + S::kInputBytes + i * 32 * kTileRowBytes;
      if (S::kBlocks == 1) {
        copy_tile(to, weights, ring.full[stage], k, 0, column / 8 + i * 4, 0);
      } else if (i % 2 == blockIdx.x % 2) {
        copy_tile_to_pair(to, weights, ring.full[stage], k, 0, column / 8 + i * 4, 0);
      }
    }
  };
  prefetch(inputs);
  int early = w.early_steps;
#pragma unroll 1
  for (int i = 0; i < early; ++i) fetch_weights(i, Corner<S>(w, 0).column, i * kTileWidth);
  await_inputs();

  Turn<S> turn(0);
  for (unsigned n = 0; Corner<S>(w, n).exists; ++n) {
    const Corner<S> corner(w, n);
    unsigned image = corner.pixel;
    const int left = w.width.take_remainder(image) * p.stride[2] - p.before[2];
    const int top = w.height.take_remainder(image) * p.stride[1] - p.before[1];
    int channel = 0, tap = 0, across = 0, down = 0;
#pragma unroll 1
    for (int step = 0; step < w.steps; ++step, turn.advance()) {
      if (turn.lap) ring.empty[turn.stage].await(turn.lap - 1);
      early ? void(--early) : fetch_weights(turn.stage, corner.column, tap + channel);
      const unsigned to = stages + turn.stage * S::kStageBytes;
      if (w.is_pointwise) {
        copy_tile(to, inputs, ring.full[turn.stage], channel, corner.pixel);
      } else {
        copy_windows(to, inputs, ring.full[turn.stage], channel, left, top, image, across * p.dilation[2], down);
      }
      if ((channel += kTileWidth) < p.channels) continue;
      channel = 0, tap += p.channels;
      if (++across == p.size[2]) across = 0, down += p.dilation[1];
    }
  }
}

// A thread's part of a tile: runs of eight neighbouring outputs, 32 apart, in two rows of every 64. The map of the
// weights orders their rows so that the tensor cores leave them like that.
template <class T, class S>
class Sums {
 public:
  float at[S::kRows / 64][S::kColumns / 8][4];

  __device__ Sums(const ConvProblem& p, const Walk& w, const Epilogue& e, const Corner<S>& corner)
      : row_(corner.pixel + threadIdx.x / 32 % 4 * 16 + threadIdx.x % 32 / 4),
        column_(corner.column + threadIdx.x % 4 * 8),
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

  __device__ void finish(const Epilogue& e, void* y, DType dtype) {
    with_quick_function(e, [&](auto function) {
#pragma unroll
      for (int i = 0; i < kRows * kRuns * 8; ++i) {
        float& x = sum(i / 8 / kRuns, i / 8 % kRuns, i % 8);
        x = function(x);
      }
    });
    if (e.other && e.is_late) add(e.other);
    dtype == float32 ? store<float>(y) : store<T>(y);
  }

 private:
  static constexpr int kRows = S::kRows / 32, kRuns = S::kColumns / 32;

  __device__ float& sum(int row, int run, int k) { return at[row / 2][run * 4 + k / 2][row % 2 * 2 + k % 2]; }
  __device__ int row_of(int row) const { return row_ + row / 2 * 64 + row % 2 * 8; }
  __device__ int column_of(int run) const { return min(column_ + run * 32, outputs_ - 8); }

  template <class Result>
  __device__ void store(void* y) {
#pragma unroll
    for (int i = 0; i < kRows * kRuns; ++i) {
      const int row = row_of(i / kRuns), column = column_ + i % kRuns * 32;
      float x[8];
#pragma unroll
      for (int k = 0; k < 8; ++k) x[k] = sum(i / kRuns, i % kRuns, k);
      if (row < pixels_ && column < outputs_) write_pack<Result>(y, int64_t{row} * outputs_ + column, x);
    }
  }

  int row_, column_, pixels_, outputs_;
};

// Two groups take the block's tiles in turn, so that one has the tensor cores while the other stores.
template <class T, class S>
__device__ void multiply_tiles(Ring<S>& ring, const ConvProblem& p, const Walk& w, const Epilogue& e, int group) {
  await_inputs();
  const uint64_t stages = tile_at(first_tile_address());
  auto release = [&](unsigned stage) {
    if (threadIdx.x % 32 < S::kBlocks)
      S::kBlocks > 1 ? ring.empty[stage].arrive_in(threadIdx.x % 32) : ring.empty[stage].arrive();
  };
  for (unsigned n = group; Corner<S>(w, n).exists; n += 2) {
    Sums<T, S> sums(p, w, e, Corner<S>(w, n));
    if (e.other && !e.is_late) sums.add(e.other);
    for (auto& half : sums.at) pin(half);
    Turn<S> turn(n * w.steps);
    unsigned last_stage = 0, step = 0;
    if (n) group ? pass_gate<2>() : pass_gate<1>();
#pragma unroll 1
    do {  // a loop that might not run would make the compiler wait for each product
      const uint64_t inputs = stages + turn.stage * (S::kStageBytes / 16), weights = inputs + S::kInputBytes / 16;
      ring.full[turn.stage].await(turn.lap);
      begin_products();
#pragma unroll
      for (int k = 0; k < kTileRowBytes; k += 32) {
#pragma unroll
        for (int i = 0; i < S::kRows / 64; ++i)
          start_product<T>(sums.at[i], inputs + (i * 64 * kTileRowBytes + k) / 16, weights + k / 16);
      }
      end_products();
      await_products<1>();
      if (step) release(last_stage);
      last_stage = turn.stage, turn.advance();
    } while (++step < w.steps);
    if (Corner<S>(w, n + 1).exists) group ? open_gate<1>() : open_gate<2>();
    await_products<0>();
    for (auto& half : sums.at) pin(half);
    release(last_stage);
    sums.finish(e, p.y, p.y_dtype);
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
  if (threadIdx.x < S::kStages) ring.full[threadIdx.x].start(1), ring.empty[threadIdx.x].start(4 * S::kBlocks);
  __syncthreads();
  if (S::kBlocks > 1) synchronise_cluster();
  const int warp = warp_number(), group = warp / 4;
  if (group == 2) {
    if constexpr (S::kResident == 1) keep_only_registers<40>();
    if (warp % 4 == 0 && is_elected()) fetch_tiles(ring, p, w, inputs, weights);
    __syncwarp();
  } else {
    if constexpr (S::kResident == 1) take_registers<232>();
    multiply_tiles<T>(ring, p, w, e, group);
  }
  if (S::kBlocks > 1) synchronise_cluster();  // the other block may still arrive at this one's barriers
#endif
}

// Without padding at the sides, a row of a window's taps is one run of memory, and fills a step better than one tap.
ConvProblem with_taps_as_channels(ConvProblem p) {
  const bool is_unpadded = !p.before[2] && (p.out[2] - 1) * p.stride[2] + p.size[2] <= p.in[2];
  if (is_unpadded && p.dilation[2] == 1 && p.channels % kTileWidth)
    p.channels *= p.size[2], p.in[2] -= p.size[2] - 1, p.size[2] = 1;
  return p;
}

template <class S>
void run_tiles(const ConvProblem& given, const Epilogue& e) {
  const ConvProblem p = with_taps_as_channels(given);
  Device& gpu = device();
  const int64_t taps = int64_t{p.size[1]} * p.size[2], depth = taps * p.channels;
  Walk w = {Divisor(ceil_div(p.outputs, S::kColumns)), Divisor(p.out[2]), Divisor(p.out[1])};
  w.pixels = int(p.pixels()), w.tiles = int(ceil_div(w.pixels, S::kRows * S::kBlocks) * w.column_tiles.value);
  w.steps = int(taps * ceil_div(p.channels, kTileWidth)), w.is_pointwise = given.is_pointwise();
  if (gpu.weights.holds(p.weights) && (taps == 1 || p.channels % kTileWidth == 0))
    w.early_steps = int(least(w.steps, S::kStages));
  const TensorMap inputs = w.is_pointwise ? map_tiles(p.x, p.channels, {{w.pixels, p.channels, S::kRows}})
                                          : map_windows(p, S::kRows, given.channels);
  const TensorMap weights =
      map_tiles(p.weights, depth, {{2, depth, 2}, {p.outputs / 8, 8 * depth, 4}, {4, 2 * depth, 4}});

  const int64_t clusters = least(w.tiles, gpu.multiprocessors * S::kResident / S::kBlocks);
  const int64_t stages = least(ceil_div(w.tiles, clusters) * w.steps, S::kStages);
  const auto kernel = for_half<void (*)(TensorMap, TensorMap, ConvProblem, Walk, Epilogue)>(
      p.x_dtype, [](auto half) { return hopper_kernel<decltype(half), S>; });
  gpu.tape.launch(kernel, {clusters * S::kBlocks, kBlockThreads, stages * S::kStageBytes + kTileAlignment, S::kBlocks},
                  inputs, weights, p, w, e);
}

void (*const kVariants[])(const ConvProblem&, const Epilogue&) = {
    run_tiles<Tiling<128, 128, 1, 2>>, run_tiles<Tiling<128, 128, 1>>,   run_tiles<Tiling<128, 96, 1>>,
    run_tiles<Tiling<128, 64, 1>>,     run_tiles<Tiling<128, 96, 1, 2>>, run_tiles<Tiling<64, 64, 2>>,
    run_tiles<Tiling<64, 32, 2>>,
};

}  // namespace

std::vector<Method<ConvProblem>> hopper_methods(const ConvProblem& p, const Epilogue& e, const std::string& recipe) {
  const int64_t weights = int64_t{p.outputs} * p.size[1] * p.size[2] * p.channels;
  const bool fits = p.x_dtype != float32 && (p.y_dtype == p.x_dtype || p.y_dtype == float32) && p.groups == 1 &&
                    p.channels && e.has_quick_function() && (!e.other || e.other_dtype == p.x_dtype) &&
                    weights < 1 << 30 && p.pixels() * p.outputs < int64_t{1} << 31 &&
                    moves_in_eights(p.channels | p.outputs, {p.x, p.weights, p.y}, e) && has_hopper_kernels() &&
                    (p.is_pointwise() || can_map_windows(p));
  return variants<ConvProblem>(
      int(std::size(kVariants)), recipe, [&](int) { return fits; },
      [](int variant, const ConvProblem& q, const Epilogue& f) { kVariants[variant](q, f); });
}

}  // namespace gpu
}  // namespace NN2CODE_NAMESPACE
