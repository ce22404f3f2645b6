// What the two attention kernels share. A unit is one head of the keys in one batch; its rows are the queries of all
// the heads that share it, token by token. A block takes a tile of those rows and, if there are few, a part of the
// keys.
#pragma once

#include "attention.h"
#include "divisor.cuh"
#include "loop.cuh"

namespace NN2CODE_NAMESPACE {
namespace gpu {

constexpr int kBatchAxes = 3;

// A row of a unit.
struct Query {
  int batch[kBatchAxes], head, token;
};

// An axis of size 1 has stride 0.
struct Layout {
  const void* data;
  int64_t batch[kBatchAxes], head, token, column;

  __device__ int64_t at(const Query& q) const {
    return q.batch[0] * batch[0] + q.batch[1] * batch[1] + q.batch[2] * batch[2] + q.head * head + q.token * token;
  }
  template <class T>
  __device__ const T* row(const Query& q) const {
    return static_cast<const T*>(data) + at(q);
  }
};

// Which keys a query sees, and how.
struct Sight {
  int first, end;
  float outside;
  const float* mask;

  __device__ bool has(int key) const { return key >= first && key < end; }
};

struct AttentionProblem {
  // A key whose mask is below kHidden is skipped. That changes nothing if its query has a score above kFaint.
  static constexpr float kHidden = -1e30f, kFaint = -1e20f;

  Layout queries, keys, values, y, firsts, ends, masks, outsides, sinks;
  float* partial;  // for each block and row: the mixed values, the peak and the sum
  unsigned* counters;
  DType query_type, key_type, value_type, y_type;
  int batch[kBatchAxes], key_heads, group, rows, length, depth, columns;
  int tiles, parts, part_length;
  Divisor by_parts, by_units, by_heads, by_group, by_batch[kBatchAxes - 1];
  float scale, cap;
  int is_replacing, is_zeroing, adds_mask_in_pairs, unused;

  // Later tiles come first: with a causal mask they take longest.
  __device__ int tile() const { return tiles - 1 - by_units.quotient(team()); }
  __device__ unsigned team() const { return by_parts.quotient(blockIdx.x); }  // the blocks that share a tile's keys
  __device__ int part() const { return blockIdx.x - team() * parts; }
  unsigned units() const { return batch[0] * batch[1] * batch[2] * key_heads; }

  // Its head is that of the keys.
  __device__ Query unit() const {
    unsigned rest = team();
    rest = by_units.take_remainder(rest);
    const int head = by_heads.take_remainder(rest), inner = by_batch[1].take_remainder(rest),
              middle = by_batch[0].take_remainder(rest);
    return {{int(rest), middle, inner}, head, 0};
  }
  // A row past the last stands for the last.
  __device__ Query query(Query q, int row) const {
    unsigned rest = min(row, rows - 1);
    return q.head = q.head * group + by_group.take_remainder(rest), q.token = rest, q;
  }

  __device__ Sight sight(const Query& q) const {
    auto bound = [&](const Layout& x) { return int(scalar::clamp<int64_t>(*x.row<int64_t>(q), 0, length)); };
    return {firsts.data ? bound(firsts) : 0, ends.data ? bound(ends) : length,
            outsides.data ? *outsides.row<float>(q) : -INFINITY, masks.data ? masks.row<float>(q) : nullptr};
  }
  // Whether the keys outside its range must be read whatever its scores are.
  __device__ bool sees_outside(const Sight& s) const { return !(s.outside < kHidden) || (parts > 1 && outsides.data); }

  __device__ float score(float product, const Sight& s, int key) const {
    if (key >= length) return -INFINITY;
    float x = product * scale;
    if (cap) x = tanhf(x / cap) * cap;
    const float mask = !s.has(key) ? s.outside : s.mask ? s.mask[key * masks.column] : 0;
    return is_replacing && mask != 0 ? mask : x + mask;
  }

  // What a row's mixed values are multiplied by in the end. Where it is 0 they count as 0, even if they are NaN.
  __device__ float last_factor(const Query& q, float peak, float sum) const {
    float shrink = 1;
    if (sinks.data) {
      const float sink = *sinks.row<float>(q), top = fmaxf(peak, sink);
      shrink = expf(peak - top), sum = sum * shrink + expf(sink - top);
    }
    return !length || (is_zeroing && !(sum > 0)) ? 0 : shrink / sum;
  }

  __device__ float* partial_row(int tile_rows, int part, int row) const {
    return partial + (int64_t(team() * parts + part) * tile_rows + row) * (columns + 2);
  }

  // Every thread calls it once its block's partial rows are written. The last block of a tile joins the parts.
  __device__ void join_parts(int tile_rows) const {
    __shared__ bool is_last;
    __threadfence();
    __syncthreads();
    if (!threadIdx.x) is_last = atomicInc(counters + team(), parts - 1) == unsigned(parts - 1);
    __syncthreads();
    if (!is_last) return;
    __threadfence();
    const int first = tile() * tile_rows;
    for (int i = threadIdx.x; i < min(tile_rows, rows - first) * columns; i += blockDim.x) {
      const int row = i / columns, column = i % columns;
      float peak = -INFINITY, sum = 0, mixed = 0;
#pragma unroll 8
      for (int part = 0; part < parts; ++part) peak = fmaxf(peak, __ldcg(partial_row(tile_rows, part, row) + columns));
#pragma unroll 8
      for (int part = 0; part < parts; ++part) {
        const float* own = partial_row(tile_rows, part, row);
        const float weight = expf(__ldcg(own + columns) - (peak == -INFINITY ? 0 : peak));
        sum += weight * __ldcg(own + columns + 1), mixed += weight * __ldcg(own + column);
      }
      const Query q = query(unit(), first + row);
      const float factor = last_factor(q, peak, sum);
      write(const_cast<void*>(y.data), y_type, y.at(q) + column, factor == 0 ? 0 : mixed * factor);
    }
  }
};

// The keys that any row of a block must read, within its part. All its threads make it.
struct KeyRange {
  int first, end;

  __device__ KeyRange(const AttentionProblem& p, int own_first, int own_end, int step) {
    __shared__ int bounds[2];
    first = 0, end = p.length;
    if (p.firsts.data || p.ends.data) {
      if (!threadIdx.x) bounds[0] = p.length, bounds[1] = 0;
      __syncthreads();
      for (int distance = 16; distance; distance /= 2) {
        own_first = min(own_first, from_other_lane(own_first, distance));
        own_end = max(own_end, from_other_lane(own_end, distance));
      }
      if (threadIdx.x % 32 == 0) atomicMin(bounds, own_first), atomicMax(bounds + 1, own_end);
      __syncthreads();
      first = bounds[0] / step * step, end = bounds[1];
    }
    first = max(first, p.part() * p.part_length),
    end = min(end, min(p.length - p.part() * p.part_length, p.part_length) + p.part() * p.part_length);
  }
};

// Shares out the work, for a kernel whose block takes `tile_rows` rows and `step` keys at a time.
Grid spread(AttentionProblem& p, int tile_rows, int step, int threads, int64_t shared_bytes);

}  // namespace gpu
}  // namespace NN2CODE_NAMESPACE
