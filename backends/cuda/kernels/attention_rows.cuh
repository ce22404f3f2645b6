// The running softmax of a warp's queries, in the registers that tensor cores read and write.
#pragma once

#include "attention.cuh"

namespace NN2CODE_NAMESPACE {
namespace gpu {

// `Tiles` tiles of 16 rows, with depths padded to `Depth`, and `Keys` keys a step. In a tile, a lane has rows lane / 4
// and 8 more, and two neighbouring columns of every eight. Its row `r` is half r % 2 of tile r / 2.
template <class T, int Depth, int Tiles, int Keys, int Warps>
class WarpRows {
 public:
  using Scores = float[Tiles][Keys / 8][4];

  unsigned queries[Tiles][Depth / 16][4];
  float mixed[Tiles][Depth / 8][4];
  int first_key, end_key;  // of those that any of its rows must read

  __device__ explicit WarpRows(const AttentionProblem& p) : p_(p) {
    first_key = plain_end_ = p.length, end_key = plain_first_ = 0;
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      const Sight s = p.sight(p.query(p.unit(), row(r)));
      if (!pair_column()) sight(r) = s;
      first_key = min(first_key, p.sees_outside(s) ? 0 : s.first);
      end_key = max(end_key, p.sees_outside(s) ? p.length : s.end);
      plain_first_ = max(plain_first_, s.first), plain_end_ = min(plain_end_, s.end);
    }
    for (int distance = 4; distance < 32 && (p.firsts.data || p.ends.data); distance *= 2) {
      plain_first_ = max(plain_first_, from_other_lane(plain_first_, distance));
      plain_end_ = min(plain_end_, from_other_lane(plain_end_, distance));
      end_key = max(end_key, from_other_lane(end_key, distance));
    }
    __syncwarp();
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      const unsigned* pairs =
          reinterpret_cast<const unsigned*>(p.queries.row<T>(p.query(p.unit(), row(r))) + pair_column());
#pragma unroll
      for (int d = 0; d < Depth / 8; ++d)
        queries[r / 2][d / 2][d % 2 * 2 + r % 2] = pair_or_zero(pairs + d * 4, d * 8 < p.depth);
    }
  }

  __device__ bool exist() const { return p_.tile() * kBlockRows + threadIdx.x / 32 * Tiles * 16 < p_.rows; }

  // Whether the block's scores are only scaled or hidden, as long as it does not `need_all_keys`. All its threads ask.
  __device__ bool are_plain() const {
    if (p_.masks.data || p_.cap || !(p_.scale > 0)) return false;
    bool sees_outside = false;
    for (int r = 0; r < kRows && p_.outsides.data; ++r) sees_outside |= p_.sees_outside(sight(r));
    return !p_.outsides.data || !__syncthreads_or(sees_outside);
  }

  __device__ void restart() {
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      peaks_[r] = -INFINITY, sums_[r] = 0;
#pragma unroll
      for (int j = 0; j < Depth / 8; ++j) mixed[r / 2][j][r % 2 * 2] = mixed[r / 2][j][r % 2 * 2 + 1] = 0;
    }
  }

  // Turns the products with the keys from `first` on into their weights, and shrinks what was mixed before.
  template <bool IsPlain = false>
  __device__ void weigh(Scores& scores, int first) {
    const AttentionProblem& p = p_;
    const bool is_inside = first >= plain_first_ && first + Keys <= plain_end_;
    const float scale = !IsPlain && p.cap ? p.cap : p.scale;
    if (!IsPlain && p.cap) {
      const float twice = 2 * p.scale / p.cap;
      each(scores, [&](float x, int, int) { return 2 * quick::sigmoid(x * twice) - 1; });
    }
    // Without a mask the scale can wait, and join the exponent's own factor.
    if (IsPlain || (!p.masks.data && scale > 0 && (is_inside || !p.outsides.data))) {
      if (!is_inside) {
        int firsts[kRows], counts[kRows];
#pragma unroll
        for (int r = 0; r < kRows; ++r)
          firsts[r] = sight(r).first - first, counts[r] = max(sight(r).end - sight(r).first, 0);
        each(scores,
             [&](float x, int r, int k) { return unsigned(key_of(k) - firsts[r]) < counts[r] ? x : -INFINITY; });
      }
      const float factor = scale * quick::kLog2E;
      return soften(scores, scale, [&](float x, float base) { return x * factor - base * quick::kLog2E; });
    }
    if (is_inside && p.adds_mask_in_pairs) {
      const float* masks[kRows];
#pragma unroll
      for (int r = 0; r < kRows; ++r) masks[r] = sight(r).mask;
#pragma unroll
      for (int i = 0; i < kRows * Keys / 8; ++i) {
        const int r = i % kRows, j = i / kRows;
        const Pack<float, 2> mask = load<2>(masks[r] + first + pair_column() + j * 8);
        for (int k = 0; k < 2; ++k) scores[r / 2][j][r % 2 * 2 + k] = scores[r / 2][j][r % 2 * 2 + k] * scale + mask[k];
      }
    } else {
      float masks[kRows][Keys / 4];  // in memory, or their loads would crowd the scores out of the registers
#pragma unroll 1
      for (int r = 0; r < kRows; ++r) {
        const Sight s = sight(r);
#pragma unroll 4
        for (int k = 0; k < Keys / 4; ++k) {
          const int key = first + key_of(k);
          const float own = s.mask ? s.mask[min(key, p.length - 1) * p.masks.column] : 0;
          masks[r][k] = key >= p.length ? -INFINITY : s.has(key) ? own : s.outside;
        }
      }
      each(scores, [&](float x, int r, int k) {
        return p.is_replacing && masks[r][k] != 0 ? masks[r][k] : x * scale + masks[r][k];
      });
    }
    soften(scores, 1, [&](float x, float base) { return (x - base) * quick::kLog2E; });
  }

  // A tile's weights for sixteen keys, as a product's first operand.
  __device__ static void narrow(const Scores& weights, int tile, int sixteen, unsigned (&operand)[4]) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float* two = weights[tile][sixteen * 2 + i / 2] + i % 2 * 2;
      operand[i] = pair<T>(two[0], two[1]);
    }
  }

  // Whether the block must start again, with the keys that it skipped. All its threads ask.
  __device__ bool need_all_keys() const {
    if (!p_.outsides.data || p_.parts > 1) return false;
    bool is_faint = false;
#pragma unroll
    for (int r = 0; r < kRows; ++r) is_faint |= exist() && !(peaks_[r] > p_.kFaint);
    return __syncthreads_or(is_faint);
  }

  __device__ void store() {
    const AttentionProblem& p = p_;
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      sums_[r] += from_other_lane(sums_[r], 1), sums_[r] += from_other_lane(sums_[r], 2);
      if (row(r) >= p.rows) continue;
      const Query q = p.query(p.unit(), row(r));
      const float factor = p.parts > 1 ? 1 : p.last_factor(q, peaks_[r], sums_[r]);
      auto write_row = [&](auto type, void* to, int64_t first) {
#pragma unroll
        for (int j = 0; j < Depth / 8; ++j) {
          float two[2];
          for (int k = 0; k < 2; ++k) two[k] = factor == 0 ? 0 : mixed[r / 2][j][r % 2 * 2 + k] * factor;
          if (j * 8 < p.columns) write_pack<decltype(type)>(to, first + pair_column() + j * 8, two);
        }
      };
      void* const y = const_cast<void*>(p.y.data);
      if (p.parts > 1) {
        float* const partial = p.partial_row(kBlockRows, p.part(), row_in_block(r));
        if (!pair_column()) partial[p.columns] = peaks_[r], partial[p.columns + 1] = sums_[r];
        write_row(0.0f, partial, 0);
      } else {
        p.y_type == float32 ? write_row(0.0f, y, p.y.at(q)) : write_row(T(), y, p.y.at(q));
      }
    }
    if (p.parts > 1) p.join_parts(kBlockRows);
  }

 private:
  static constexpr int kRows = Tiles * 2, kBlockRows = Warps * Tiles * 16;

  __device__ static unsigned pair_or_zero(const unsigned* from, bool exists) {
    unsigned word[1];
    return load_or_zero(word, from, exists), word[0];
  }
  __device__ static int pair_column() { return threadIdx.x % 4 * 2; }
  __device__ static int key_of(int k) { return pair_column() + k / 2 * 8 + k % 2; }
  __device__ static int row_in_block(int r) { return threadIdx.x / 32 * Tiles * 16 + r * 8 + threadIdx.x % 32 / 4; }
  __device__ int row(int r) const { return p_.tile() * kBlockRows + row_in_block(r); }
  // Most steps need none, so they take no registers.
  __device__ static Sight& sight(int r) {
    __shared__ Sight sights[kBlockRows];
    return sights[row_in_block(r)];
  }

  // `change(score, r, k)` for the `k`th score that this lane has of its row `r`.
  template <class Change>
  __device__ static void each(Scores& scores, Change change) {
#pragma unroll
    for (int i = 0; i < kRows * Keys / 4; ++i) {
      const int r = i / (Keys / 4), k = i % (Keys / 4);
      float& score = scores[r / 2][k / 2][r % 2 * 2 + k % 2];
      score = change(score, r, k);
    }
  }

  // The scores still lack `scale`. `exponent(score, base)` is in base 2.
  template <class Exponent>
  __device__ void soften(Scores& scores, float scale, Exponent exponent) {
    float bases[kRows];
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      float peak = -INFINITY;
#pragma unroll
      for (int j = 0; j < Keys / 8; ++j)
        peak = fmaxf(peak, fmaxf(scores[r / 2][j][r % 2 * 2], scores[r / 2][j][r % 2 * 2 + 1]));
      peak = fmaxf(peak, from_other_lane(peak, 1)), peak = fmaxf(peak, from_other_lane(peak, 2));
      peak = fmaxf(peaks_[r], peak * scale);
      bases[r] = peak == -INFINITY ? 0 : peak;
      const float shrink = quick::exp_of_negative(peaks_[r] - bases[r]);
      peaks_[r] = peak, sums_[r] *= shrink;
#pragma unroll
      for (int j = 0; j < Depth / 8; ++j)
        mixed[r / 2][j][r % 2 * 2] *= shrink, mixed[r / 2][j][r % 2 * 2 + 1] *= shrink;
    }
    each(scores, [&](float x, int r, int) { return x = quick_exp2(exponent(x, bases[r])), sums_[r] += x, x; });
  }

  const AttentionProblem& p_;
  int plain_first_, plain_end_;  // where all of its rows see all keys
  float peaks_[kRows], sums_[kRows];
};

}  // namespace gpu
}  // namespace NN2CODE_NAMESPACE
