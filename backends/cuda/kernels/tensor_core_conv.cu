#include "tensor_core_conv.h"

#include "epilogue.cuh"

namespace NN2CODE_NAMESPACE {
namespace gpu {
namespace {

// A block computes Rows pixels times Columns outputs, Depth inputs a step, with Stages steps in flight.
template <int Rows, int Columns, int Depth, int WarpsDown, int WarpsAcross, int Stages>
struct Tiling {
  static constexpr int kRows = Rows, kColumns = Columns, kDepth = Depth, kStages = Stages, kWarpsAcross = WarpsAcross;
  static constexpr int kThreadCount = 32 * WarpsDown * WarpsAcross;
  static constexpr int kDown = Rows / WarpsDown / 16, kAcross = Columns / WarpsAcross / 8;
  // Eight spare elements keep the rows of a fragment in different banks.
  static constexpr int kPitch = Depth + 8, kSumPitch = Columns + 8;
  static constexpr int kStageBytes = (Rows + Columns) * kPitch * 2, kSumBytes = Rows * kSumPitch * 4;
};

template <class T, class S>
__global__ void __launch_bounds__(S::kThreadCount)
    conv_kernel(const __grid_constant__ ConvProblem p, const __grid_constant__ Epilogue e) {
  constexpr int kChunks = S::kDepth / 8, kRowsAtOnce = S::kThreadCount / kChunks, kLoads = S::kRows / kRowsAtOnce;
  char* const shared = dynamic_shared();
  const unsigned width = p.channels / p.groups, outputs = p.outputs / p.groups;
  const unsigned column_blocks = (outputs + S::kColumns - 1) / S::kColumns, outer = blockIdx.x / column_blocks;
  const int group = outer % p.groups, first_row = outer / p.groups * S::kRows;
  const int first_column = group * outputs + blockIdx.x % column_blocks * S::kColumns,
            end_column = (group + 1) * outputs;
  const int pixels = p.batch * p.out[1] * p.out[2], depth = p.size[1] * p.size[2] * width;
  const int steps = (depth + S::kDepth - 1) / S::kDepth;
  const bool is_pointwise = depth == width && p.stride[1] * p.stride[2] == 1 && p.in[1] == p.out[1] &&
                            p.in[2] == p.out[2] && !p.before[1] && !p.before[2];

  // Each thread copies the same eight-element chunk of several rows.
  const int chunk = threadIdx.x % kChunks * 8, row = threadIdx.x / kChunks;
  int corner[kLoads], top[kLoads], left[kLoads];
#pragma unroll
  for (int i = 0; i < kLoads; ++i) {
    const unsigned pixel = first_row + row + i * kRowsAtOnce;
    top[i] = left[i] = 0, corner[i] = pixel * p.channels;
    if (!is_pointwise) {
      const unsigned line = pixel / p.out[2], image = line / p.out[1];
      top[i] = (line - image * p.out[1]) * p.stride[1] - p.before[1],
      left[i] = (pixel - line * p.out[2]) * p.stride[2] - p.before[2];
      corner[i] = ((image * p.in[1] + top[i]) * p.in[2] + left[i]) * p.channels;
    }
    if (pixel >= pixels) top[i] = INT32_MIN / 2;
  }
  auto stage = [&](int step) { return shared + step % S::kStages * S::kStageBytes; };
  auto fetch_weights = [&](int step) {
    const int k = step * S::kDepth + chunk;
#pragma unroll
    for (int i = row; i < S::kColumns; i += kRowsAtOnce) {
      const bool exists = k < depth && first_column + i < end_column;
      const T* from = static_cast<const T*>(p.weights) + (exists ? (first_column + i) * depth + k : 0);
      copy_or_zero(stage(step) + ((S::kRows + i) * S::kPitch + chunk) * 2, from, exists);
    }
  };
  auto fetch_inputs = [&](int step) {
    const unsigned k = step * S::kDepth + chunk, tap = is_pointwise ? 0 : k / width,
                   j = is_pointwise ? 0 : tap / p.size[2];
    const int down = j * p.dilation[1], across = (tap - j * p.size[2]) * p.dilation[2];
    const int offset = (down * p.in[2] + across) * p.channels + (group - tap) * width + k;
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      const bool exists = k < depth && unsigned(top[i] + down) < p.in[1] && unsigned(left[i] + across) < p.in[2];
      const T* from = static_cast<const T*>(p.x) + (exists ? corner[i] + offset : 0);
      copy_or_zero(stage(step) + ((row + i * kRowsAtOnce) * S::kPitch + chunk) * 2, from, exists);
    }
  };

  await_inputs();
#pragma unroll
  for (int step = 0; step < S::kStages - 1; ++step) {
    if (step < steps) fetch_weights(step), fetch_inputs(step);
    end_copy_group();
  }

  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const int warp_row = warp / S::kWarpsAcross * S::kDown * 16, warp_column = warp % S::kWarpsAcross * S::kAcross * 8;
  const int a_offset = ((warp_row + lane % 16) * S::kPitch + lane / 16 * 8) * 2;
  const int b_offset = ((S::kRows + warp_column + lane % 8 + lane / 16 * 8) * S::kPitch + lane / 8 % 2 * 8) * 2;
  float sums[S::kDown][S::kAcross][4] = {};
  for (int step = 0; step < steps; ++step) {
    await_copy_groups<S::kStages - 2>();
    __syncthreads();
    if (const int ahead = step + S::kStages - 1; ahead < steps) fetch_weights(ahead), fetch_inputs(ahead);
    end_copy_group();
#pragma unroll
    for (int k = 0; k < S::kDepth; k += 16) {
      unsigned a[S::kDown][4], b[4];
#pragma unroll
      for (int i = 0; i < S::kDown; ++i) load_fragments(a[i], stage(step) + a_offset + (i * 16 * S::kPitch + k) * 2);
#pragma unroll
      for (int j = 0; j < S::kAcross; j += 2) {
        load_fragments(b, stage(step) + b_offset + (j * 8 * S::kPitch + k) * 2);
#pragma unroll
        for (int i = 0; i < S::kDown; ++i)
          multiply_add<T>(sums[i][j], a[i], b[0], b[1]), multiply_add<T>(sums[i][j + 1], a[i], b[2], b[3]);
      }
    }
  }

  // Through shared memory, so that each thread finishes eight neighbouring channels.
  float* tile = reinterpret_cast<float*>(shared);
  __syncthreads();
#pragma unroll
  for (int i = 0; i < S::kDown; ++i) {
#pragma unroll
    for (int j = 0; j < S::kAcross; ++j) {
      float* to = tile + (warp_row + i * 16 + lane / 4) * S::kSumPitch + warp_column + j * 8 + lane % 4 * 2;
      *reinterpret_cast<float2*>(to) = {sums[i][j][0], sums[i][j][1]};
      *reinterpret_cast<float2*>(to + 8 * S::kSumPitch) = {sums[i][j][2], sums[i][j][3]};
    }
  }
  __syncthreads();
  constexpr int kPacks = S::kColumns / 8, kFinishers = S::kThreadCount / kPacks;
  const int column = threadIdx.x % kPacks * 8;
  if (threadIdx.x >= kFinishers * kPacks || first_column + column >= end_column) return;
  const Finisher<8> finish(e, first_column + column, p.y, p.y_dtype);
#pragma unroll 2
  for (int i = threadIdx.x / kPacks; i < min(S::kRows, pixels - first_row); i += kFinishers) {
    float x[8];
    read_pack<float>(tile, i * S::kSumPitch + column, x);
    finish(x, int64_t{first_row + i} * p.outputs + first_column + column);
  }
}

struct Variant {
  using Kernel = void (*)(ConvProblem, Epilogue);

  Kernel (*kernel)(DType);
  int rows, columns, depth, stages, threads, stage_bytes, sum_bytes;

  Grid grid(const ConvProblem& p) const {
    const int64_t steps = ceil_div(int64_t{p.size[1]} * p.size[2] * (p.channels / p.groups), depth);
    return {ceil_div(p.pixels(), rows) * p.groups * ceil_div(p.outputs / p.groups, columns), threads,
            most(least(steps, stages) * stage_bytes, sum_bytes)};
  }
};

template <class S>
Variant variant_of() {
  auto kernel = [](DType dtype) {
    return for_half<Variant::Kernel>(dtype, [](auto half) { return conv_kernel<decltype(half), S>; });
  };
  return {kernel, S::kRows, S::kColumns, S::kDepth, S::kStages, S::kThreadCount, S::kStageBytes, S::kSumBytes};
}

const Variant kVariants[] = {
    variant_of<Tiling<128, 128, 32, 4, 2, 4>>(), variant_of<Tiling<128, 64, 32, 4, 2, 3>>(),
    variant_of<Tiling<128, 32, 32, 4, 1, 3>>(),  variant_of<Tiling<64, 96, 32, 2, 2, 3>>(),
    variant_of<Tiling<64, 48, 32, 4, 1, 3>>(),   variant_of<Tiling<64, 64, 64, 2, 2, 3>>(),
    variant_of<Tiling<64, 32, 64, 4, 1, 4>>(),   variant_of<Tiling<32, 32, 128, 2, 2, 4>>(),
    variant_of<Tiling<16, 32, 128, 1, 2, 4>>(),  variant_of<Tiling<64, 128, 32, 2, 4, 3>>(),
};

void run_variant(int variant, const ConvProblem& p, const Epilogue& e) {
  device().tape.launch(kVariants[variant].kernel(p.x_dtype), kVariants[variant].grid(p), p, e);
}

}  // namespace

std::vector<Method<ConvProblem>> tensor_core_methods(const ConvProblem& p, const Epilogue& e,
                                                     const std::string& recipe) {
  constexpr int kMostWaves = 64;
  const int64_t weights = int64_t{p.outputs} * p.size[1] * p.size[2] * (p.channels / p.groups);
  const bool fits = device().architecture >= 80 && p.is_flat() && p.x_dtype != float32 &&
                    most(most(p.inputs(), weights), p.pixels()) < 1 << 30 &&
                    moves_in_eights(p.channels / p.groups | p.outputs / p.groups, {p.x, p.weights, p.y}, e);
  auto applies = [&](int variant) {
    const Grid grid = kVariants[variant].grid(p);
    // Small tiles are for layers that cannot fill the GPU, and would take long to time on others.
    const bool is_hopeless = kVariants[variant].rows <= 32 && grid.blocks > kMostWaves * device().multiprocessors;
    return fits && !is_hopeless && grid.shared_bytes <= device().tape.most_shared_bytes;
  };
  return variants<ConvProblem>(int(std::size(kVariants)), recipe, applies, run_variant);
}

}  // namespace gpu
}  // namespace NN2CODE_NAMESPACE
