// The innermost kernel of every matrix product and dense convolution: a few rows times packed weights.
#pragma once

#include <cmath>

#include "../runtime/context.h"
#include "../runtime/tuning.h"

namespace NN2CODE_NAMESPACE {

// A row is `taps` runs of `depth` elements, so a convolution needs no copy of its windows.
struct Tile {
  const float* const* rows = nullptr;  // [taps][kMaxTileRows]; a tap whose first is null is skipped
  int64_t taps = 1, depth = 0;
  const float* weights = nullptr;
  int64_t panel_stride = 0;
  const float* bias = nullptr;
  float* out[kMaxTileRows] = {};
  const float* residual[kMaxTileRows] = {};  // all or none
  float low = -INFINITY, high = INFINITY;
  // The tile is computed `repeats` times, with its pointers moved on by these steps.
  int64_t repeats = 1, row_step = 0, out_step = 0, residual_step = 0;
  // The weights that are needed next are fetched meanwhile, `ahead_step` bytes for each cache line of these.
  uintptr_t ahead = 0;
  int64_t ahead_step = 0;
};

struct TileKernel {
  int rows;  // at most
  int lanes;
  int64_t columns;  // it is fastest on a multiple of this
  void (*multiply)(Tile& tile, int rows, int64_t columns);
};

TileKernel tile_kernel(Isa isa);

// The rows of the next tile. The last few tiles share theirs out, since one of a row or two waits on its own sums.
inline int tile_height(int64_t rows_left, int64_t tiles_left, int most_rows) {
  if (tiles_left > 3) return most_rows;
  return static_cast<int>(tiles_left == 3 ? (rows_left + 2) / 3 : tiles_left == 2 ? (rows_left + 1) / 2 : rows_left);
}

// Packs a matrix whose elements lie the given strides apart.
void pack_weights(Isa isa, const float* from, int64_t depth_stride, int64_t column_stride, int64_t depth,
                  int64_t columns, float* to);
// `count` is a multiple of kPanel.
void widen_weights(Isa isa, const void* from, DType dtype, int64_t count, float* to);

}  // namespace NN2CODE_NAMESPACE
