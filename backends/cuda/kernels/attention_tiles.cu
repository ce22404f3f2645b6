#include "attention_tiles.h"

#include "attention.cuh"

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

// In a tile, a lane has rows lane / 4 and 8 more, and two neighbouring columns of every eight. Its row `r` is half
// r % 2 of tile r / 2.
template <class T, class S>
__global__ void __launch_bounds__(S::kWarps * 32, S::kResident)
    tiles_kernel(const __grid_constant__ AttentionProblem p) {
  constexpr int kOwnRows = S::kTiles * 2;
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32, pair_column = lane % 4 * 2;
  const int warp_row = p.tile() * S::kRows + warp * S::kTiles * 16;
  const Query unit = p.unit();
  T* const shared = reinterpret_cast<T*>(dynamic_shared());
  auto own_query = [&](int r) { return p.query(unit, warp_row + r * 8 + lane / 4); };
  await_inputs();

  unsigned queries[S::kTiles][S::kDepth / 16][4];
  Sight sights[kOwnRows];
  int own_first = p.length, own_end = 0, plain_first = 0, plain_end = p.length;
#pragma unroll
  for (int r = 0; r < kOwnRows; ++r) {
    const Query q = own_query(r);
    const Sight s = sights[r] = p.sight(q);
    own_first = min(own_first, p.sees_outside(s) ? 0 : s.first),
    own_end = max(own_end, p.sees_outside(s) ? p.length : s.end);
    plain_first = max(plain_first, s.first), plain_end = min(plain_end, s.end);
    const unsigned* row = reinterpret_cast<const unsigned*>(p.queries.row<T>(q) + pair_column);
#pragma unroll
    for (int d = 0; d < S::kDepth / 8; ++d) queries[r / 2][d / 2][d % 2 * 2 + r % 2] = d * 8 < p.depth ? row[d * 4] : 0;
  }
  KeyRange range(p, own_first, own_end, S::kKeys);
  // Where all of the warp's rows see all keys, and past which none sees any.
  for (int distance = 4; distance < 32; distance *= 2) {
    plain_first = max(plain_first, from_other_lane(plain_first, distance));
    plain_end = min(plain_end, from_other_lane(plain_end, distance));
    own_end = max(own_end, from_other_lane(own_end, distance));
  }
  if (warp_row >= p.rows) own_end = 0;
  const bool is_simple = !p.cap && p.scale > 0 && !p.is_replacing;
  const bool adds_pairs =
      p.masks.column == 1 && (reinterpret_cast<uintptr_t>(p.masks.data) / 4 | p.masks.token | p.masks.head |
                              p.masks.batch[0] | p.masks.batch[1] | p.masks.batch[2]) %
                                     2 ==
                                 0;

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

  float mixed[S::kTiles][kChunks][4], peaks[kOwnRows], sums[kOwnRows];
  for (bool is_whole = false;; is_whole = true, range.first = 0, range.end = p.length) {
#pragma unroll
    for (int r = 0; r < kOwnRows; ++r) {
      peaks[r] = -INFINITY, sums[r] = 0;
#pragma unroll
      for (int j = 0; j < kChunks; ++j) mixed[r / 2][j][r % 2 * 2] = mixed[r / 2][j][r % 2 * 2 + 1] = 0;
    }
    if (range.first < range.end) fetch(range.first, 0);
    for (int first = range.first, stage = 0; first < range.end; first += S::kKeys, stage ^= 1) {
      await_copy_groups<0>();
      __syncthreads();
      if (first + S::kKeys < range.end) fetch(first + S::kKeys, stage ^ 1);
      if (first >= own_end && !(is_whole && warp_row < p.rows)) continue;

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
            multiply_add<T>(scores[t][j], queries[t][d], b[0], b[1]),
                multiply_add<T>(scores[t][j + 1], queries[t][d], b[2], b[3]);
        }
      }

      // `change(score, row, key)` for each of this lane's scores.
      auto each_score = [&](auto change) {
#pragma unroll
        for (int i = 0; i < kOwnRows * S::kKeys / 4; ++i) {
          const int r = i / (S::kKeys / 4), k = i % (S::kKeys / 4);
          float& score = scores[r / 2][k / 2][r % 2 * 2 + k % 2];
          score = change(score, r, first + k / 2 * 8 + pair_column + k % 2);
        }
      };
      // Without a mask the scale can wait, and join the exponent's own factor.
      const bool is_inside = first >= plain_first && first + S::kKeys <= plain_end;
      const bool is_unscaled = is_simple && !p.masks.data && is_inside;
      if (is_simple && is_inside && adds_pairs) {
#pragma unroll
        for (int i = 0; i < kOwnRows * S::kKeys / 8; ++i) {
          const int r = i / (S::kKeys / 8), j = i % (S::kKeys / 8);
          const Pack<float, 2> mask = load<2>(sights[r].mask + first + j * 8 + pair_column);
          for (int k = 0; k < 2; ++k)
            scores[r / 2][j][r % 2 * 2 + k] = scores[r / 2][j][r % 2 * 2 + k] * p.scale + mask[k];
        }
      } else if (!is_unscaled && !p.cap && !p.masks.data) {
        each_score([&](float x, int r, int key) {
          const float outside = key < p.length ? sights[r].outside : -INFINITY;
          return key >= sights[r].first && key < sights[r].end
                     ? x * p.scale
                     : outside + (p.is_replacing && outside != 0 ? 0 : x * p.scale);
        });
      } else if (!is_unscaled) {
        each_score([&](float x, int r, int key) { return p.score(x, sights[r], key); });
      }

      float bases[kOwnRows];
#pragma unroll
      for (int r = 0; r < kOwnRows; ++r) {
        float peak = -INFINITY;
#pragma unroll
        for (int j = 0; j < S::kKeys / 8; ++j)
          peak = fmaxf(peak, fmaxf(scores[r / 2][j][r % 2 * 2], scores[r / 2][j][r % 2 * 2 + 1]));
        peak = fmaxf(peak, from_other_lane(peak, 1)), peak = fmaxf(peak, from_other_lane(peak, 2));
        peak = fmaxf(peaks[r], is_unscaled ? peak * p.scale : peak);
        bases[r] = peak == -INFINITY ? 0 : peak;
        const float shrink = quick::exp_of_negative(peaks[r] - bases[r]);
        peaks[r] = peak, sums[r] *= shrink;
#pragma unroll
        for (int j = 0; j < kChunks; ++j)
          mixed[r / 2][j][r % 2 * 2] *= shrink, mixed[r / 2][j][r % 2 * 2 + 1] *= shrink;
      }
      if (is_unscaled) {
        const float factor = p.scale * quick::kLog2E;
        each_score([&](float x, int r, int) { return x * factor - bases[r] * quick::kLog2E; });
      } else {
        each_score([&](float x, int r, int) { return (x - bases[r]) * quick::kLog2E; });
      }
      each_score([&](float x, int r, int) { return x = quick_exp2(x), sums[r] += x, x; });

      const T* values = keys + S::kSheet;
#pragma unroll
      for (int k = 0; k < S::kKeys / 16; ++k) {
        unsigned weights[S::kTiles][4], b[4];
#pragma unroll
        for (int i = 0; i < S::kTiles * 4; ++i) {
          const float* two = scores[i / 4][k * 2 + i / 2 % 2] + i % 2 * 2;
          weights[i / 4][i % 4] = pair<T>(two[0], two[1]);
        }
#pragma unroll
        for (int j = 0; j < kChunks; j += 2) {
          load_transposed_fragments(b, values + (k * 16 + lane % 16) * S::kPitch + j * 8 + lane / 16 * 8);
#pragma unroll
          for (int t = 0; t < S::kTiles; ++t)
            multiply_add<T>(mixed[t][j], weights[t], b[0], b[1]),
                multiply_add<T>(mixed[t][j + 1], weights[t], b[2], b[3]);
        }
      }
    }
    if (is_whole || !p.outsides.data || p.parts > 1) break;
    bool is_faint = false;
#pragma unroll
    for (int r = 0; r < kOwnRows; ++r) is_faint |= warp_row < p.rows && !(peaks[r] > p.kFaint);
    if (!__syncthreads_or(is_faint)) break;
  }

#pragma unroll
  for (int r = 0; r < kOwnRows; ++r) {
    sums[r] += from_other_lane(sums[r], 1), sums[r] += from_other_lane(sums[r], 2);
    const int row = warp_row + r * 8 + lane / 4;
    if (row >= p.rows) continue;
    const Query q = own_query(r);
    const float factor = p.parts > 1 ? 1 : p.last_factor(q, peaks[r], sums[r]);
    float* const partial = p.parts > 1 ? p.partial_row(S::kRows, p.part(), row % S::kRows) : nullptr;
    if (partial && !pair_column) partial[p.columns] = peaks[r], partial[p.columns + 1] = sums[r];
    void* const to = partial ? partial : const_cast<void*>(p.y.data);
    const int64_t first = (partial ? 0 : p.y.at(q)) + pair_column;
    const bool is_wide = partial || p.y_type == float32;
#pragma unroll
    for (int j = 0; j < kChunks; ++j) {
      float two[2];
      for (int k = 0; k < 2; ++k) two[k] = factor == 0 ? 0 : mixed[r / 2][j][r % 2 * 2 + k] * factor;
      if (j * 8 < p.columns)
        is_wide ? write_pack<float>(to, first + j * 8, two) : write_pack<T>(to, first + j * 8, two);
    }
  }
  if (p.parts > 1) p.join_parts(S::kRows);
}

template <class S>
bool try_launch(AttentionProblem p) {
  if (most(p.depth, p.columns) > S::kDepth || S::kSharedBytes > device().tape.most_shared_bytes - 1024) return false;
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
  return fits && (try_launch<Shape<32, 1, 64, 4>>(p) || try_launch<Shape<64, 2, 64, 2>>(p) ||
                  try_launch<Shape<64, 1, 64, 3>>(p) || try_launch<Shape<96, 1, 64, 2>>(p) ||
                  try_launch<Shape<128, 1, 64, 2>>(p) || try_launch<Shape<256, 1, 32, 1>>(p));
}

}  // namespace gpu
}  // namespace NN2CODE_NAMESPACE
