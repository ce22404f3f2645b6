#include "attention.cuh"
#include "attention_tiles.h"

namespace NN2CODE_NAMESPACE {
namespace gpu {
namespace {

constexpr int kWarps = 4, kKeys = 32;

// In float32, from any types and strides. A warp takes `Rows` queries. For the scores a lane takes a key, and for the
// values every 32nd of up to 32 * `Chunks` columns.
template <int Rows, int Chunks>
__global__ void __launch_bounds__(kWarps * 32) attention_kernel(const __grid_constant__ AttentionProblem p) {
  constexpr int kTileRows = Rows * kWarps;
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32, first_row = p.tile() * kTileRows + warp * Rows;
  // An odd number of quadruples keeps the keys in different banks.
  const int depth = (p.depth + 3) / 4 * 4, pitch = depth | 4;
  float* const queries = reinterpret_cast<float*>(dynamic_shared()) + warp * Rows * (depth + kKeys);
  float* const weights = queries + Rows * depth;
  float* const keys = reinterpret_cast<float*>(dynamic_shared()) + kTileRows * (depth + kKeys);
  float* const values = keys + kKeys * pitch;
  const Query unit = p.unit();
  await_inputs();

  Sight sights[Rows];
  int own_first = p.length, own_end = 0;
#pragma unroll
  for (int i = 0; i < Rows; ++i) {
    const Query q = p.query(unit, first_row + i);
    const Sight s = sights[i] = p.sight(q);
    own_first = min(own_first, p.sees_outside(s) ? 0 : s.first),
    own_end = max(own_end, p.sees_outside(s) ? p.length : s.end);
    for (int d = lane; d < depth; d += 32)
      queries[i * depth + d] =
          d < p.depth ? read(p.queries.data, p.query_type, p.queries.at(q) + d * p.queries.column) : 0;
  }
  KeyRange range(p, own_first, own_end, kKeys);

  // Rows of `width` from key `first` on, with zeros where the tensor has none.
  auto fetch = [&](const Layout& x, DType dtype, int first, int columns, int width, int to_pitch, float* to) {
#pragma unroll 4
    for (int i = threadIdx.x; i < kKeys * width; i += kWarps * 32) {
      const int key = x.token == 1 ? i % kKeys : unsigned(i) / width,
                column = x.token == 1 ? i / kKeys : unsigned(i) % width;
      const bool exists = first + key < p.length && column < columns;
      to[key * to_pitch + column] =
          exists ? read(x.data, dtype, x.at(unit) + (first + key) * x.token + column * x.column) : 0;
    }
  };

  float mixed[Rows][Chunks], peaks[Rows], sums[Rows];
  for (bool is_whole = false;; is_whole = true, range.first = 0, range.end = p.length) {
#pragma unroll
    for (int i = 0; i < Rows; ++i) {
      peaks[i] = -INFINITY, sums[i] = 0;
      for (float& each : mixed[i]) each = 0;
    }
    for (int first = range.first; first < range.end; first += kKeys) {
      __syncthreads();
      fetch(p.keys, p.key_type, first, p.depth, depth, pitch, keys);
      fetch(p.values, p.value_type, first, p.columns, Chunks * 32, Chunks * 32, values);
      __syncthreads();
      if (first_row >= p.rows) continue;

      float scores[Rows] = {};
      for (int d = 0; d < depth; d += 4) {
        const Pack<float, 4> key = load<4>(keys + lane * pitch + d);
#pragma unroll
        for (int i = 0; i < Rows; ++i) {
          const Pack<float, 4> query = load<4>(queries + i * depth + d);
          for (int k = 0; k < 4; ++k) scores[i] += query[k] * key[k];
        }
      }
#pragma unroll
      for (int i = 0; i < Rows; ++i) {
        const float score = p.score(scores[i], sights[i], first + lane);
        float peak = fmaxf(peaks[i], score);
        for (int distance = 16; distance; distance /= 2) peak = fmaxf(peak, from_other_lane(peak, distance));
        const float base = peak == -INFINITY ? 0 : peak, shrink = expf(peaks[i] - base), weight = expf(score - base);
        weights[i * kKeys + lane] = weight, sums[i] = sums[i] * shrink + weight, peaks[i] = peak;
        for (float& each : mixed[i]) each *= shrink;
      }
      __syncwarp();
      for (int key = 0; key < kKeys; key += 4) {
        float value[4][Chunks];
#pragma unroll
        for (int k = 0; k < 4 * Chunks; ++k) value[k / Chunks][k % Chunks] = values[key * Chunks * 32 + k * 32 + lane];
#pragma unroll
        for (int i = 0; i < Rows; ++i) {
          const Pack<float, 4> weight = load<4>(weights + i * kKeys + key);
#pragma unroll
          for (int k = 0; k < 4 * Chunks; ++k)
            mixed[i][k % Chunks] += weight[k / Chunks] * value[k / Chunks][k % Chunks];
        }
      }
    }
    if (is_whole || !p.outsides.data || p.parts > 1) break;
    bool is_faint = false;
#pragma unroll
    for (int i = 0; i < Rows; ++i) is_faint |= first_row < p.rows && !(peaks[i] > p.kFaint);
    if (!__syncthreads_or(is_faint)) break;
  }

#pragma unroll
  for (int i = 0; i < Rows; ++i) {
    for (int distance = 16; distance; distance /= 2) sums[i] += from_other_lane(sums[i], distance);
    if (first_row + i >= p.rows) continue;
    const Query q = p.query(unit, first_row + i);
    const float factor = p.last_factor(q, peaks[i], sums[i]);
    float* const partial = p.parts > 1 ? p.partial_row(kTileRows, p.part(), warp * Rows + i) : nullptr;
    if (partial && !lane) partial[p.columns] = peaks[i], partial[p.columns + 1] = sums[i];
#pragma unroll
    for (int c = 0; c < Chunks; ++c) {
      const int column = c * 32 + lane;
      if (column >= p.columns) continue;
      if (partial) {
        partial[column] = mixed[i][c];
      } else {
        write(const_cast<void*>(p.y.data), p.y_type, p.y.at(q) + column, factor == 0 ? 0 : mixed[i][c] * factor);
      }
    }
  }
  if (p.parts > 1) p.join_parts(kTileRows);
}

template <int Rows, int Chunks>
bool try_launch(AttentionProblem p) {
  const int64_t depth = round_up(p.depth, 4);
  const int64_t bytes = 4 * (Rows * kWarps * (depth + kKeys) + kKeys * ((depth | 4) + Chunks * 32));
  if (p.columns > Chunks * 32 || (Rows > 1 && (p.rows <= kWarps * 2 || bytes > device().tape.most_shared_bytes - 1024)))
    return false;
  const Grid grid = spread(p, Rows * kWarps, kKeys, kWarps * 32, bytes);
  return device().tape.launch(attention_kernel<Rows, Chunks>, grid, p), true;
}

Layout layout_of(const Strided& x) {
  Layout layout = {};
  layout.data = x.data;
  auto stride = [&](int from_end) {
    const int axis = x.rank - from_end;
    return axis >= 0 && x.sizes[axis] > 1 ? x.strides[axis] : 0;
  };
  for (int i = 0; i < kBatchAxes; ++i) layout.batch[i] = stride(3 + kBatchAxes - i);
  return layout.head = stride(3), layout.token = stride(2), layout.column = stride(1), layout;
}

}  // namespace

Grid spread(AttentionProblem& p, int tile_rows, int step, int threads, int64_t shared_bytes) {
  constexpr int kMostParts = 32;
  Device& gpu = device();
  p.tiles = int(ceil_div(p.rows, tile_rows));
  const int64_t blocks = int64_t{p.tiles} * p.units(), steps = most(ceil_div(p.length, step), 1);
  // Joining costs as much as a few steps, and more with each row.
  const int64_t least_steps = p.rows <= 16 ? 1 : 4, most_parts = within(gpu.multiprocessors / blocks, 1, kMostParts);
  const int64_t part_steps = steps <= 2 * least_steps ? steps : most(ceil_div(steps, most_parts), least_steps);
  p.parts = int(ceil_div(steps, part_steps)), p.part_length = int(least(part_steps * step, INT32_MAX));
  p.by_parts = Divisor(p.parts), p.by_units = Divisor(p.units()), p.by_heads = Divisor(p.key_heads);
  p.by_group = Divisor(p.group), p.by_batch[0] = Divisor(p.batch[1]), p.by_batch[1] = Divisor(p.batch[2]);
  if (most_parts > 1) {  // as much as any length needs, so that it does not move as a cache grows
    p.partial =
        reinterpret_cast<float*>(gpu.scratch(Device::sums, blocks * most_parts * tile_rows * (p.columns + 2) * 4));
    p.counters = gpu.counters();
  }
  return {blocks * p.parts, threads, shared_bytes};
}

void attention(Context&, const Operand& queries, const Operand& keys, const Operand& values, const Scoring& s,
               const Operand& y) {
  const int last = y.rank - 1;
  int64_t rows = 1;
  for (int axis = 0; axis < last; ++axis) rows *= y.sizes[axis];
  if (!rows || !y.sizes[last]) return;
  if (rows > INT32_MAX / 2) fail("a tensor is too large for a kernel of the GPU");
  AttentionProblem p = {};
  p.queries = layout_of(queries), p.keys = layout_of(keys), p.values = layout_of(values), p.y = layout_of(y);
  p.firsts = layout_of(s.firsts), p.ends = layout_of(s.ends), p.masks = layout_of(s.masks);
  p.outsides = layout_of(s.outsides), p.sinks = layout_of(s.sinks);
  p.query_type = queries.dtype, p.key_type = keys.dtype, p.value_type = values.dtype, p.y_type = y.dtype;
  for (int i = 0; i < kBatchAxes; ++i) {
    const int axis = y.rank - 3 - kBatchAxes + i;
    p.batch[i] = axis < 0 ? 1 : int(y.sizes[axis]);
  }
  p.group = int(s.sharing_heads), p.key_heads = int(y.sizes[last - 2] / p.group);
  p.rows = int(y.sizes[last - 1] * p.group), p.length = int(values.sizes[last - 1]);
  p.depth = int(queries.sizes[last]), p.columns = int(y.sizes[last]);
  p.scale = s.factor, p.cap = s.cap, p.is_replacing = s.is_replacing, p.is_zeroing = s.is_zeroing;
  const Layout& m = p.masks;
  p.adds_mask_in_pairs = m.column == 1 && !p.is_replacing && alignment_of(m.data) >= 8 &&
                         (m.token | m.head | m.batch[0] | m.batch[1] | m.batch[2]) % 2 == 0;
  const bool is_launched = try_tensor_core_attention(p) || try_launch<8, 2>(p) || try_launch<1, 2>(p) ||
                           try_launch<8, 4>(p) || try_launch<1, 4>(p) || try_launch<4, 8>(p) || try_launch<1, 8>(p);
  if (!is_launched) fail("attention's values are too deep for the GPU's kernels");
}

}  // namespace gpu
}  // namespace NN2CODE_NAMESPACE
