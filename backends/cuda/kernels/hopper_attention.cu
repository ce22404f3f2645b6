#include "hopper_attention.h"

#include "attention_rows.cuh"
#include "hopper.cuh"

namespace NN2CODE_NAMESPACE {
namespace gpu {
namespace {

// Each group takes 64 rows. Several blocks share a multiprocessor, so that one's softmax runs beside another's
// products.
template <int Depth, int Groups, int Keys, int Stages, int Resident>
struct Shape {
  static constexpr int kDepth = Depth, kKeys = Keys, kStages = Stages, kResident = Resident;
  static constexpr int kThreadCount = Groups * kGroupThreads, kRows = Groups * 64;
  static constexpr int kTileBytes = Keys * kTileRowBytes, kSheetBytes = Depth / kTileWidth * kTileBytes;
};

template <class T, class S>
__global__ void __launch_bounds__(S::kThreadCount, S::kResident)
    hopper_attention_kernel(const __grid_constant__ TensorMap keys, const __grid_constant__ TensorMap values,
                            const __grid_constant__ AttentionProblem p) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  __shared__ Barrier full[S::kStages];
  if (threadIdx.x < S::kStages) full[threadIdx.x].start(1);
  if (!threadIdx.x) prefetch(keys), prefetch(values);
  __syncthreads();
  await_inputs();
  WarpRows<T, S::kDepth, 1, S::kKeys, S::kThreadCount / 32> rows(p);
  KeyRange range(p, rows.first_key, rows.end_key, S::kKeys);

  auto stage = [&](unsigned step) { return first_tile_address() + step % S::kStages * 2 * S::kSheetBytes; };
  auto fetch = [&](int first, unsigned step) {
    if (first >= range.end || warp_number() || !is_elected()) return;
    const Query unit = p.unit();
    Barrier& done = full[step % S::kStages];
    done.arrive_expecting(2 * S::kSheetBytes);
    auto copy_sheet = [&](unsigned to, const TensorMap& map, const Layout& x) {
      for (int i = 0; i < S::kDepth / kTileWidth; ++i) {
        copy_tile(to + i * S::kTileBytes, map, done, i * kTileWidth, first, x.head ? unit.head : 0,
                  x.batch[2] ? unit.batch[2] : 0, x.batch[1] ? unit.batch[1] : 0);
      }
    };
    copy_sheet(stage(step), keys, p.keys), copy_sheet(stage(step) + S::kSheetBytes, values, p.values);
  };

  unsigned step = 0;
  for (bool is_whole = false;; is_whole = true, range.first = 0, range.end = p.length) {
    for (int i = 0; i < S::kStages; ++i) fetch(range.first + i * S::kKeys, step + i);
    rows.restart();
#pragma unroll 1
    for (int first = range.first; first < range.end; first += S::kKeys, ++step) {
      full[step % S::kStages].await(step / S::kStages);
      float scores[1][S::kKeys / 8][4];
      const uint64_t key_tile = tile_at(stage(step));
      begin_products();
      start_product<T, false, false>(scores[0], rows.queries[0][0], key_tile);
#pragma unroll
      for (int d = 1; d < S::kDepth / 16; ++d)
        start_product<T, true, false>(scores[0], rows.queries[0][d],
                                      key_tile + (d / 4 * S::kTileBytes + d % 4 * 32) / 16);
      end_products();
      if (first > range.first) {  // all warps have finished with the last stage
        __syncthreads();
        fetch(first + (S::kStages - 1) * S::kKeys, step - 1 + S::kStages);
      }
      await_products<0>();
      pin(scores[0]);

      rows.weigh(scores, first);
      unsigned weights[S::kKeys / 16][4];
#pragma unroll
      for (int k = 0; k < S::kKeys / 16; ++k) rows.narrow(scores, 0, k, weights[k]);
      const uint64_t value_tile = tile_at(stage(step) + S::kSheetBytes, S::kTileBytes);
      pin(rows.mixed[0]);
      begin_products();
#pragma unroll
      for (int k = 0; k < S::kKeys / 16; ++k)
        start_product<T, true, true>(rows.mixed[0], weights[k], value_tile + k * kTileRowBytes);
      end_products();
      await_products<0>();
      pin(rows.mixed[0]);
    }
    if (is_whole || !rows.need_all_keys()) break;
  }
  rows.store();
#endif
}

bool can_map(const AttentionProblem& p, const Layout& x) {
  return x.token > 0 && x.head >= 0 && x.batch[2] >= 0 && x.batch[1] >= 0 && p.batch[0] == 1;
}

TensorMap map_of(const AttentionProblem& p, const Layout& x, int width, int keys) {
  auto axis = [](int size, int64_t stride) { return MappedAxis{stride ? size : 1, stride, 1}; };
  return map_tiles(x.data, width,
                   {{p.length, x.token, keys},
                    axis(p.key_heads, x.head),
                    axis(p.batch[2], x.batch[2]),
                    axis(p.batch[1], x.batch[1])});
}

template <class S>
bool try_launch(AttentionProblem p) {
  if (most(p.depth, p.columns) > S::kDepth) return false;
  const Grid grid = spread(p, S::kRows, S::kKeys, S::kThreadCount, S::kStages * 2 * S::kSheetBytes + kTileAlignment);
  const auto kernel = for_half<void (*)(TensorMap, TensorMap, AttentionProblem)>(
      p.query_type, [](auto half) { return hopper_attention_kernel<decltype(half), S>; });
  device().tape.launch(kernel, grid, map_of(p, p.keys, p.depth, S::kKeys), map_of(p, p.values, p.columns, S::kKeys), p);
  return true;
}

}  // namespace

bool try_hopper_attention(const AttentionProblem& p) {
  const bool fits = p.rows > 32 && p.length > 1 && p.depth && most(p.depth, p.columns) > 32 && can_map(p, p.keys) &&
                    can_map(p, p.values) && has_hopper_kernels();
  const int v = getenv("V") ? atoi(getenv("V")) : 2;  // TEMPORARY
  if (!fits || !v) return false;
  if (v == 1) return try_launch<Shape<64, 1, 128, 2, 3>>(p) || try_launch<Shape<128, 1, 64, 3, 2>>(p);
  if (v == 2) return try_launch<Shape<64, 1, 64, 3, 4>>(p) || try_launch<Shape<128, 2, 128, 3, 1>>(p);
  if (v == 3) return try_launch<Shape<64, 2, 64, 4, 2>>(p) || try_launch<Shape<128, 1, 64, 2, 3>>(p);
  return try_launch<Shape<64, 3, 128, 4, 1>>(p) || try_launch<Shape<128, 3, 64, 4, 1>>(p);
}

}  // namespace gpu
}  // namespace NN2CODE_NAMESPACE
