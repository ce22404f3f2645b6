// A row or a few times a constant matrix, whose time is that of reading the matrix.
#pragma once

#include "epilogue.cuh"
#include "loop.cuh"

namespace NN2CODE_NAMESPACE {
namespace gpu {

constexpr int kMatvecOutputs = 8;

struct Matvec {
  const void* x;
  void* y;
  int64_t pitch;
  DType x_dtype, y_dtype;
  int rows, outputs, pieces, unused;
};

// A block computes a few outputs of one row, and its threads share out the depth in pieces of `Weights::kLength`.
// The first weights are on their way while the last kernel still runs.
template <class Weights>
__global__ void __launch_bounds__(kThreads)
    matvec_kernel(const __grid_constant__ Matvec p, const __grid_constant__ Weights weights,
                  const __grid_constant__ Epilogue e) {
  const int row = blockIdx.x % p.rows, first = blockIdx.x / p.rows * kMatvecOutputs;
  typename Weights::Piece pieces[kMatvecOutputs];
  auto fetch = [&](int piece) {
#pragma unroll
    for (int i = 0; i < kMatvecOutputs; ++i) pieces[i] = weights.fetch(min(first + i, p.outputs - 1), piece);
  };
  int piece = threadIdx.x;
  if (piece < p.pieces) fetch(piece);
  await_inputs();
  float sums[kMatvecOutputs] = {};
  while (piece < p.pieces) {
    float x[Weights::kLength];
    read_floats(p.x, p.x_dtype, row * p.pitch + piece * Weights::kLength, x);
#pragma unroll
    for (int i = 0; i < kMatvecOutputs; ++i) sums[i] += weights.dot(pieces[i], x);
    if ((piece += blockDim.x) < p.pieces) fetch(piece);
  }

  // Each exchange halves the number of sums that a lane holds, until lane 4 * i has output i.
  const int lane = threadIdx.x % 32;
#pragma unroll
  for (int kept = kMatvecOutputs / 2, distance = 16; kept; kept /= 2, distance /= 2) {
#pragma unroll
    for (int i = 0; i < kept; ++i) {
      const bool is_upper = lane & distance;
      sums[i] = (is_upper ? sums[i + kept] : sums[i]) + from_other_lane(is_upper ? sums[i] : sums[i + kept], distance);
    }
  }
  sums[0] += from_other_lane(sums[0], 2), sums[0] += from_other_lane(sums[0], 1);
  __shared__ float partial[kThreads / 32][kMatvecOutputs];
  if (lane % 4 == 0) partial[threadIdx.x / 32][lane / 4] = sums[0];
  __syncthreads();
  const int output = first + threadIdx.x;
  if (threadIdx.x >= kMatvecOutputs || output >= p.outputs) return;
  float total[1] = {};
  for (unsigned warp = 0; warp < blockDim.x / 32; ++warp) total[0] += partial[warp][threadIdx.x];
  Finisher<1>(e, output, p.y, p.y_dtype)(total, int64_t{row} * p.outputs + output);
}

// False if `x` is not in whole and aligned pieces.
template <class Weights>
bool launch_matvec(const Tensor& x, const Weights& weights, const Epilogue& e, const Tensor& y) {
  const int64_t pieces = x.columns() / Weights::kLength;
  if (!pieces || x.columns() % Weights::kLength || !moves_in_eights(x.rows() > 1 ? x.pitch : 0, {x.data})) return false;
  const Matvec p = {x.data, y.data, x.pitch, x.dtype, y.dtype, int(x.rows()), int(y.columns()), int(pieces), 0};
  const int64_t turns = ceil_div(pieces, kThreads);
  const Grid grid = {p.rows * ceil_div(p.outputs, kMatvecOutputs), int(round_up(ceil_div(pieces, turns), 32))};
  return device().tape.launch(matvec_kernel<Weights>, grid, p, weights, e), true;
}

}  // namespace gpu
}  // namespace NN2CODE_NAMESPACE
