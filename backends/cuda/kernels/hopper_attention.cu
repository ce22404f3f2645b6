#include "hopper_attention.h"

#include "attention_rows.cuh"
#include "hopper.cuh"

namespace NN2CODE_NAMESPACE {
namespace gpu {
namespace {

// A block is one group, with 64 rows. Several share a multiprocessor, so that one's softmax runs beside another's
// products.
template <int Depth, int Stages, int Resident>
struct Shape {
  static constexpr int kDepth = Depth, kStages = Stages, kResident = Resident, kRows = 64, kKeys = 64;
  static constexpr int kTileBytes = kKeys * kTileRowBytes, kSheetBytes = Depth / kTileWidth * kTileBytes;
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

// The stages through which a block's keys and values pass. One thread fills them.
template <class S>
class Sheets {
 public:
  struct Shared {
    Barrier full[S::kStages];
    int places[2][3];  // of the keys and of the values, in their maps
  };

  __device__ Sheets(Shared& shared, const TensorMap& keys, const TensorMap& values, const AttentionProblem& p)
      : shared_(shared), keys_(keys), values_(values), is_fetching_(!warp_number()) {
    if (is_fetching_ && is_elected()) {
      prefetch(keys), prefetch(values);
      for (Barrier& each : shared.full) each.start(1);
      const Query unit = p.unit();
      auto locate = [&](const Layout& x, int* place) {
        place[0] = x.head ? unit.head : 0, place[1] = x.batch[2] ? unit.batch[2] : 0,
        place[2] = x.batch[1] ? unit.batch[1] : 0;
      };
      locate(p.keys, shared.places[0]), locate(p.values, shared.places[1]);
    }
    __syncthreads();
  }

  __device__ void fill(int first, int end) {
#pragma unroll 1
    for (int i = 0; i < S::kStages; ++i) fetch(first + i * S::kKeys, end, (stage_ + i) % S::kStages);
  }
  // Once all warps have left the stage before this one, which has key `first`.
  __device__ void refill(int first, int end) {
    fetch(first + (S::kStages - 1) * S::kKeys, end, stage_ ? stage_ - 1 : S::kStages - 1);
  }
  // Gives the keys' address. The values follow them.
  __device__ unsigned await() { return shared_.full[stage_].await(lap_), address(stage_); }
  __device__ void advance() {
    if (++stage_ == S::kStages) stage_ = 0, ++lap_;
  }

 private:
  __device__ static unsigned address(unsigned stage) { return first_tile_address() + stage * 2 * S::kSheetBytes; }

  __device__ void fetch(int first, int end, unsigned stage) {
    if (!is_fetching_ || first >= end || !is_elected()) return;
    shared_.full[stage].arrive_expecting(2 * S::kSheetBytes);
    constexpr int kTiles = S::kDepth / kTileWidth;
#pragma unroll
    for (int i = 0; i < 2 * kTiles; ++i) {
      const int* place = shared_.places[i / kTiles];
      copy_tile(address(stage) + i * S::kTileBytes, i < kTiles ? keys_ : values_, shared_.full[stage],
                i % kTiles * kTileWidth, first, place[0], place[1], place[2]);
    }
  }

  Shared& shared_;
  const TensorMap &keys_, &values_;
  const bool is_fetching_;
  unsigned stage_ = 0, lap_ = 0;
};

// The sheets must have been filled from `start` on.
template <class T, class S, bool IsPlain, class Rows>
__device__ void mix(Rows& rows, Sheets<S>& sheets, int start, int end) {
  rows.restart();
#pragma unroll 1
  for (int first = start; first < end; first += S::kKeys, sheets.advance()) {
    const unsigned address = sheets.await();
    const uint64_t keys = tile_at(address), values = tile_at(address + S::kSheetBytes, S::kTileBytes);
    float scores[1][S::kKeys / 8][4];
    begin_products();
    start_product<T, false, false>(scores[0], rows.queries[0][0], keys);
#pragma unroll
    for (int d = 1; d < S::kDepth / 16; ++d)
      start_product<T, true, false>(scores[0], rows.queries[0][d], keys + (d / 4 * S::kTileBytes + d % 4 * 32) / 16);
    end_products();
    if (first > start) __syncthreads(), sheets.refill(first, end);
    await_products<0>();
    pin(scores[0]);

    rows.template weigh<IsPlain>(scores, first);
    unsigned weights[S::kKeys / 16][4];
#pragma unroll
    for (int k = 0; k < S::kKeys / 16; ++k) rows.narrow(scores, 0, k, weights[k]);
    pin(rows.mixed[0]);
    begin_products();
#pragma unroll
    for (int k = 0; k < S::kKeys / 16; ++k)
      start_product<T, true, true>(rows.mixed[0], weights[k], values + k * kTileRowBytes);
    end_products();
    await_products<0>();
    pin(rows.mixed[0]);
  }
}

#endif

template <class T, class S>
__global__ void __launch_bounds__(kGroupThreads, S::kResident)
    hopper_attention_kernel(const __grid_constant__ TensorMap keys, const __grid_constant__ TensorMap values,
                            const __grid_constant__ AttentionProblem p) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  __shared__ typename Sheets<S>::Shared shared;
  Sheets<S> sheets(shared, keys, values, p);
  await_inputs();
  const bool reads_all = !p.firsts.data && !p.ends.data && p.parts == 1;
  if (reads_all) sheets.fill(0, p.length);
  WarpRows<T, S::kDepth, 1, S::kKeys, kGroupThreads / 32> rows(p);
  const KeyRange range(p, rows.first_key, rows.end_key, S::kKeys);
  int start = uniform(range.first), end = uniform(range.end);
  if (!reads_all) sheets.fill(start, end);

  // The plain loop is apart, so that the other's needs take none of its registers.
  const bool is_plain = uniform(rows.are_plain());
  if (is_plain) mix<T, S, true>(rows, sheets, start, end);
#pragma unroll 1
  for (int pass = is_plain; pass == 0 || (pass == 1 && uniform(rows.need_all_keys())); ++pass) {
    if (pass) sheets.fill(start = 0, end = p.length);
    mix<T, S, false>(rows, sheets, start, end);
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
  const Grid grid = spread(p, S::kRows, S::kKeys, kGroupThreads, S::kStages * 2 * S::kSheetBytes + kTileAlignment);
  const auto kernel = for_half<void (*)(TensorMap, TensorMap, AttentionProblem)>(
      p.query_type, [](auto half) { return hopper_attention_kernel<decltype(half), S>; });
  device().tape.launch(kernel, grid, map_of(p, p.keys, p.depth, S::kKeys), map_of(p, p.values, p.columns, S::kKeys), p);
  return true;
}

}  // namespace

bool try_hopper_attention(const AttentionProblem& p) {
  const bool fits = p.rows > 32 && p.length > 1 && p.depth && most(p.depth, p.columns) > 32 && can_map(p, p.keys) &&
                    can_map(p, p.values) && has_hopper_kernels();
  return fits && (try_launch<Shape<64, 3, 4>>(p) || try_launch<Shape<128, 2, 3>>(p));
}

}  // namespace gpu
}  // namespace NN2CODE_NAMESPACE
