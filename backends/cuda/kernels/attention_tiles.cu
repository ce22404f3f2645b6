#include "attention_tiles.h"

#include "attention_decoding.h"
#include "attention_rows.cuh"
#include "hopper_attention.h"

namespace NN2CODE_NAMESPACE {
namespace gpu {
namespace {

// Depths are padded to `Depth`. Each of four warps takes `Tiles` tiles of 16 rows, and `Keys` keys a step.
template <int Depth, int Tiles, int Keys, int Resident>
struct Shape {
  static constexpr int kDepth = Depth, kTiles = Tiles, kKeys = Keys, kResident = Resident;
  static constexpr int kWarps = 4, kRows = kWarps * Tiles * 16;
  // Eight spare elements keep the rows of a fragment in different banks.
  static constexpr int kPitch = Depth + 8, kSheet = Keys * kPitch;
  static constexpr int kSharedBytes = 4 * kSheet * 2;  // keys and values, for this step and the next
};

template <class T, class S>
__global__ void __launch_bounds__(S::kWarps * 32, S::kResident)
    tiles_kernel(const __grid_constant__ AttentionProblem p) {
  const int lane = threadIdx.x % 32;
  const Query unit = p.unit();
  T* const shared = reinterpret_cast<T*>(dynamic_shared());
  await_inputs();
  WarpRows<T, S::kDepth, S::kTiles, S::kKeys, S::kWarps> rows(p);
  KeyRange range(p, rows.first_key, rows.end_key, S::kKeys);

  constexpr int kChunks = S::kDepth / 8;
  const T *const all_keys = p.keys.row<T>(unit), *const all_values = p.values.row<T>(unit);
  auto fetch = [&](int first, int stage) {
#pragma unroll
    for (int turn = 0; turn < S::kKeys * kChunks / (S::kWarps * 32); ++turn) {
      const int i = turn * S::kWarps * 32 + threadIdx.x, key = i / kChunks, column = i % kChunks * 8;
      const int source = min(first + key, p.length - 1);
      T* to = shared + stage * 2 * S::kSheet + key * S::kPitch + column;
      const bool has_key = first + key < p.length && column < p.depth,
                 has_value = first + key < p.length && column < p.columns;
      copy_or_zero(to, all_keys + source * p.keys.token + (column < p.depth ? column : 0), has_key);
      copy_or_zero(to + S::kSheet, all_values + source * p.values.token + (column < p.columns ? column : 0), has_value);
    }
    end_copy_group();
  };

  for (bool is_whole = false;; is_whole = true, range.first = 0, range.end = p.length) {
    rows.restart();
    if (range.first < range.end) fetch(range.first, 0);
    for (int first = range.first, stage = 0; first < range.end; first += S::kKeys, stage ^= 1) {
      await_copy_groups<0>();
      __syncthreads();
      if (first + S::kKeys < range.end) fetch(first + S::kKeys, stage ^ 1);
      if (!rows.exist() || (first >= rows.end_key && !is_whole)) continue;

      const T* keys = shared + stage * 2 * S::kSheet;
      float scores[S::kTiles][S::kKeys / 8][4] = {};
#pragma unroll
      for (int d = 0; d < S::kDepth / 16; ++d) {
#pragma unroll
        for (int j = 0; j < S::kKeys / 8; j += 2) {
          unsigned b[4];
          load_fragments(b, keys + (j * 8 + lane % 8 + lane / 16 * 8) * S::kPitch + d * 16 + lane / 8 % 2 * 8);
#pragma unroll
          for (int t = 0; t < S::kTiles; ++t)
            multiply_add<T>(scores[t][j], rows.queries[t][d], b[0], b[1]),
                multiply_add<T>(scores[t][j + 1], rows.queries[t][d], b[2], b[3]);
        }
      }

      rows.weigh(scores, first);
      const T* values = keys + S::kSheet;
#pragma unroll
      for (int k = 0; k < S::kKeys / 16; ++k) {
        unsigned weights[S::kTiles][4], b[4];
#pragma unroll
        for (int t = 0; t < S::kTiles; ++t) rows.narrow(scores, t, k, weights[t]);
#pragma unroll
        for (int j = 0; j < kChunks; j += 2) {
          load_transposed_fragments(b, values + (k * 16 + lane % 16) * S::kPitch + j * 8 + lane / 16 * 8);
#pragma unroll
          for (int t = 0; t < S::kTiles; ++t)
            multiply_add<T>(rows.mixed[t][j], weights[t], b[0], b[1]),
                multiply_add<T>(rows.mixed[t][j + 1], weights[t], b[2], b[3]);
        }
      }
    }
    if (is_whole || !rows.need_all_keys()) break;
  }
  rows.store();
}

template <class S>
bool try_launch(AttentionProblem p) {
  if (most(p.depth, p.columns) > S::kDepth || S::kSharedBytes > device().tape.most_shared_bytes - 4096) return false;
  // Two tiles a warp halve the reads of shared memory, but leave fewer blocks to fill the GPU.
  const bool fills = p.rows > S::kRows / 2 && ceil_div(p.rows, S::kRows) * p.units() >= 2 * device().multiprocessors;
  if (S::kTiles > 1 && !fills) return false;
  const Grid grid = spread(p, S::kRows, S::kKeys, S::kWarps * 32, S::kSharedBytes);
  const auto kernel =
      for_half<void (*)(AttentionProblem)>(p.query_type, [](auto half) { return tiles_kernel<decltype(half), S>; });
  return device().tape.launch(kernel, grid, p), true;
}

bool has_aligned_rows(const Layout& x) {
  return x.column == 1 && alignment_of(x.data) == 16 &&
         (x.batch[0] | x.batch[1] | x.batch[2] | x.head | x.token) % 8 == 0;
}

}  // namespace

bool try_tensor_core_attention(const AttentionProblem& p) {
  const DType dtype = p.query_type;
  const bool fits = device().architecture >= 80 && dtype != float32 && p.key_type == dtype && p.value_type == dtype &&
                    (p.y_type == dtype || p.y_type == float32) && (p.depth | p.columns) % 8 == 0 &&
                    has_aligned_rows(p.queries) && has_aligned_rows(p.keys) && has_aligned_rows(p.values) &&
                    has_aligned_rows(p.y);
  return fits && (try_decoding_attention(p) || try_hopper_attention(p) || try_launch<Shape<32, 1, 64, 4>>(p) ||
                  try_launch<Shape<64, 2, 64, 2>>(p) || try_launch<Shape<64, 1, 64, 3>>(p) ||
                  try_launch<Shape<96, 1, 64, 2>>(p) || try_launch<Shape<128, 1, 64, 2>>(p) ||
                  try_launch<Shape<256, 1, 32, 1>>(p));
}

}  // namespace gpu
}  // namespace NN2CODE_NAMESPACE
