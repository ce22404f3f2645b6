#include "half_tile.h"

#include "../simd/vectors.h"

namespace NN2CODE_NAMESPACE {

#ifdef NN2CODE_ARM_TILES
namespace {
namespace half_tile {

using namespace neon;

// Sums stay in float16 for one run of the depth, and are then added in float32. That bounds their error.
constexpr int64_t kRun = 64, kColumns = 256;

struct HalfSum {
  uint16x8_t v;
};
using Runs = uint16_t[kTileRows][kRun];
using Totals = float[kTileRows][kColumns];

const Float16* panel_of(const Tile& t, int64_t column) {
  return reinterpret_cast<const Float16*>(t.weights) + column / kPanel * t.panel_stride;
}

// Narrows `count` elements of each row from `first` on, whichever taps they lie in.
void narrow_rows(const Tile& t, int rows, int64_t start, int64_t first, int64_t count, Runs& runs) {
  for (int64_t done = 0, tap = first / t.depth, k = first % t.depth; done < count; ++tap, k = 0) {
    const int64_t length = least(t.depth - k, count - done);
    for (int r = 0; r < rows; ++r) {
      if (!t.rows[tap * kMaxTileRows]) {
        std::memset(runs[r] + done, 0, static_cast<size_t>(length) * 2);
        continue;
      }
      const float* from = t.rows[tap * kMaxTileRows + r] + start + k;
      Float16* to = reinterpret_cast<Float16*>(runs[r]) + done;
      int64_t i = 0;
      for (; i + kLanes <= length; i += kLanes) store(to + i, load(from + i));
      for (; i < length; ++i)
        runs[r][done + i] = vget_lane_u16(vreinterpret_u16_f16(vcvt_f16_f32(splat(from[i]).v)), 0);
    }
    done += length;
  }
}

template <int Rows, int Vectors>
NN2CODE_NOINLINE void multiply_run(const Runs& runs, int64_t count, const Float16* panel, int64_t panel_stride,
                                   float* totals) {
  HalfSum sums[Rows][Vectors];
  const void* ends[Rows];
  const int64_t whole = count & ~7;
  NN2CODE_UNROLL
  for (int i = 0; i < Rows * Vectors; ++i) sums[i / Vectors][i % Vectors].v = vdupq_n_u16(0);
  NN2CODE_UNROLL
  for (int r = 0; r < Rows; ++r) ends[r] = runs[r] + whole;
  const Float16* second = Vectors > 2 ? panel + panel_stride : panel;
  arm::Accumulator<arm::Halves, Rows, Vectors>::run(sums, ends, -2 * whole, panel, second);
  for (int64_t k = whole; k < count; ++k) {
    NN2CODE_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      const arm::Register weights = load_bytes((v < 2 ? panel : second) + k * kPanel + v % 2 * 8).v;
      NN2CODE_UNROLL
      for (int r = 0; r < Rows; ++r)
        arm::Halves::add<0>(sums[r][v].v, weights, vreinterpretq_s8_u16(vld1q_dup_u16(runs[r] + k)));
    }
  }
  NN2CODE_UNROLL
  for (int i = 0; i < Rows * Vectors; ++i) {
    float* total = totals + i / Vectors * kColumns + i % Vectors * 8;
    const float16x8_t sum = vreinterpretq_f16_u16(sums[i / Vectors][i % Vectors].v);
    store(total, load(total) + Vec{vcvt_f32_f16(vget_low_f16(sum))});
    store(total + kLanes, load(total + kLanes) + Vec{vcvt_high_f32_f16(sum)});
  }
}

// Fewer rows take the next larger tile, whose further rows are zeros.
template <int Vectors>
auto run_for(int rows) {
  return rows > 4 ? multiply_run<kTileRows, Vectors> : rows > 2 ? multiply_run<4, Vectors> : multiply_run<2, Vectors>;
}

// For a row in which an input or a sum has passed float16's range.
void multiply_wide(const Tile& t, int row, int64_t start, int64_t first_column, int64_t columns, float* totals) {
  for (int64_t column = 0; column < columns; column += kLanes) {
    const Float16* weights = panel_of(t, first_column + column) + column % kPanel;
    Vec sum = zero();
    for (int64_t tap = 0; tap < t.taps; ++tap) {
      if (!t.rows[tap * kMaxTileRows]) {
        weights += t.depth * kPanel;
        continue;
      }
      const float* x = t.rows[tap * kMaxTileRows + row] + start;
      for (int64_t k = 0; k < t.depth; ++k, weights += kPanel) sum = fma(splat(x[k]), load(weights), sum);
    }
    store(totals + column, sum);
  }
}

void finish_row(const Tile& t, int row, int64_t repeat, int64_t first_column, int64_t columns, float* totals) {
  Vec flaws = zero();
  for (int64_t i = 0; i < columns; i += kLanes) flaws = fma(load(totals + i), zero(), flaws);
  if (!all_less(flaws, splat(1.0f))) multiply_wide(t, row, repeat * t.row_step, first_column, columns, totals);
  const float* residual = t.residual[0] ? t.residual[row] + repeat * t.residual_step + first_column : nullptr;
  float* out = t.out[row] + repeat * t.out_step + first_column;
  each_vector(columns, [&, low = splat(t.low), high = splat(t.high)](int64_t i, auto lanes) NN2CODE_INLINE_LAMBDA {
    Vec sum = load(totals + i);
    if (t.bias) sum = sum + load(t.bias + first_column + i);
    if (residual) sum = sum + load(residual + i, lanes);
    store(out + i, clamp(sum, low, high), lanes);
  });
}

void multiply(Tile& t, int rows, int64_t all_columns) {
  alignas(kCacheLine) Runs runs;
  alignas(kCacheLine) Totals totals;
  const int height = static_cast<int>(round_up(rows, 2));
  const auto narrow = run_for<2>(rows), wide = run_for<4>(rows);
  if (rows < height) std::memset(runs[rows], 0, sizeof runs[0]);
  for (int64_t repeat = 0; repeat < t.repeats; ++repeat) {
    for (int64_t first = 0; first < all_columns; first += kColumns) {
      const int64_t columns = least(all_columns - first, kColumns), depth = t.taps * t.depth;
      for (int r = 0; r < height; ++r) std::memset(totals[r], 0, static_cast<size_t>(round_up(columns, kPanel)) * 4);
      for (int64_t k = 0; k < depth; k += kRun) {
        const int64_t count = least(depth - k, kRun);
        narrow_rows(t, rows, repeat * t.row_step, k, count, runs);
        for (int64_t column = 0; column < columns; column += 2 * kPanel) {
          const Float16* panel = panel_of(t, first + column) + k * kPanel;
          (columns - column > kPanel ? wide : narrow)(runs, count, panel, t.panel_stride, totals[0] + column);
        }
      }
      for (int r = 0; r < rows; ++r) finish_row(t, r, repeat, first, columns, totals[r]);
    }
  }
}

}  // namespace half_tile
}  // namespace

TileKernel half_tile_kernel() {
  static const bool is_usable = processor_has("fp16");
  return {neon::kTileRows, 8, 2 * kPanel, is_usable ? half_tile::multiply : nullptr};
}
#else
TileKernel half_tile_kernel() { return {}; }
#endif

}  // namespace NN2CODE_NAMESPACE
