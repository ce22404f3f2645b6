#include "attention_decoding.h"

namespace NN2CODE_NAMESPACE {
namespace gpu {
namespace {

constexpr int kBlockThreads = 512, kKeysAtOnce = 8;

// A block takes one query. Each `Lanes` threads take a key, eight columns each, and keep a softmax of their own.
template <class T, int Lanes>
__global__ void __launch_bounds__(kBlockThreads) decoding_kernel(const __grid_constant__ AttentionProblem p) {
  constexpr int kTeams = kBlockThreads / Lanes, kWarps = kBlockThreads / 32;
  const Query unit = p.unit(), q = p.query(unit, p.tile());
  const int column = threadIdx.x % Lanes * 8;
  const T *const keys = p.keys.row<T>(unit) + column, *const values = p.values.row<T>(unit) + column;
  await_inputs();
  const Halves<T, 8> query(p.queries.row<T>(q) + column, column < p.depth);
  const Sight sight = p.sight(q);

  float peak = -INFINITY, sum = 0, mixed[8] = {};
  auto shrink_to = [&](float new_peak) {
    const float base = new_peak == -INFINITY ? 0 : new_peak, shrink = quick::exp_of_negative(peak - base);
    peak = new_peak, sum *= shrink;
    for (float& each : mixed) each *= shrink;
    return base;
  };
#pragma unroll 1
  for (int first = 0; first < p.length; first += kTeams * kKeysAtOnce) {
    auto key_of = [&](int i) { return first + i * kTeams + int(threadIdx.x / Lanes); };
    Halves<T, 8> key[kKeysAtOnce], value[kKeysAtOnce];
#pragma unroll
    for (int i = 0; i < kKeysAtOnce; ++i) {
      key[i] = Halves<T, 8>(keys + key_of(i) * p.keys.token, key_of(i) < p.length && column < p.depth);
      value[i] = Halves<T, 8>(values + key_of(i) * p.values.token, key_of(i) < p.length && column < p.columns);
    }
    // Lane i of a team scores key i, and then tells the others.
    float own = 0, scores[kKeysAtOnce], top = peak;
#pragma unroll
    for (int i = 0; i < kKeysAtOnce; ++i) {
      float product = 0;
      for (int k = 0; k < 8; ++k) product += query[k] * key[i][k];
      for (int distance = 1; distance < Lanes; distance *= 2) product += from_other_lane(product, distance);
      own = threadIdx.x % kKeysAtOnce == i ? product : own;
    }
    own = p.score(own, sight, key_of(threadIdx.x % kKeysAtOnce));
#pragma unroll
    for (int i = 0; i < kKeysAtOnce; ++i)
      scores[i] = __shfl_sync(kWholeWarp, own, threadIdx.x % 32 / Lanes * Lanes + i), top = fmaxf(top, scores[i]);
    const float base = shrink_to(top);
#pragma unroll
    for (int i = 0; i < kKeysAtOnce; ++i) {
      const float weight = quick::exp_of_negative(scores[i] - base);
      sum += weight;
      for (int k = 0; k < 8; ++k) mixed[k] += weight * value[i][k];
    }
  }

  float top[] = {peak};
  fold_lanes<float, scalar::max<float>, kBlockThreads, 1, kBlockThreads>(top);
  shrink_to(top[0]);
  __shared__ float partial[kWarps][Lanes * 8 + 1];
  for (int distance = Lanes; distance < 32; distance *= 2) {
    sum += from_other_lane(sum, distance);
    for (float& each : mixed) each += from_other_lane(each, distance);
  }
  for (int k = 0; k < 8 && threadIdx.x % 32 < Lanes; ++k) partial[threadIdx.x / 32][column + k] = mixed[k];
  if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32][Lanes * 8] = sum;
  __syncthreads();
  if (threadIdx.x >= p.columns) return;
  float total = 0, weight = 0;
  for (int warp = 0; warp < kWarps; ++warp) total += partial[warp][threadIdx.x], weight += partial[warp][Lanes * 8];
  const float factor = p.last_factor(q, peak, weight);
  write(const_cast<void*>(p.y.data), p.y_type, p.y.at(q) + threadIdx.x, factor == 0 ? 0 : total * factor);
}

template <int Lanes>
bool try_launch(AttentionProblem p) {
  // Past that, it pays to share a query's keys among blocks, and a key among the heads.
  constexpr int kMostTurns = 4;
  const bool is_short = p.length <= kMostTurns * kKeysAtOnce * kBlockThreads / Lanes;
  if (most(p.depth, p.columns) > Lanes * 8 || !is_short) return false;
  const Grid grid = spread(p, 1, INT32_MAX / 2, kBlockThreads, 0);
  const auto kernel = for_half<void (*)(AttentionProblem)>(
      p.query_type, [](auto half) { return decoding_kernel<decltype(half), Lanes>; });
  return device().tape.launch(kernel, grid, p), true;
}

}  // namespace

bool try_decoding_attention(const AttentionProblem& p) {
  const bool is_few = p.rows == p.group && int64_t{p.rows} * p.units() <= 2 * device().multiprocessors;
  return is_few && (try_launch<8>(p) || try_launch<16>(p) || try_launch<32>(p));
}

}  // namespace gpu
}  // namespace NN2CODE_NAMESPACE
