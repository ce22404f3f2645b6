#include "pool.h"

#include <cfloat>

#include "windows.cuh"

namespace NN2CODE_NAMESPACE {
namespace gpu {
namespace {

struct Counted {
  int before[3], after[3];
};

template <int N>
__global__ void pool_kernel(unsigned count, ConvProblem p, Pooling::Kind kind, Counted counted) {
  await_inputs();
  if (thread_index() >= count) return;
  const Place place(p, thread_index(), N);
  float results[N], x[N];
#pragma unroll
  for (int j = 0; j < N; ++j) results[j] = kind == Pooling::max ? -FLT_MAX : 0;
  place.each_tap(p, [&](int, int64_t pixel) {
    read_floats(p.x, p.x_dtype, pixel + place.channel, x);
#pragma unroll
    for (int j = 0; j < N; ++j) results[j] = kind == Pooling::max ? fmaxf(results[j], x[j]) : results[j] + x[j];
  });
  if (kind == Pooling::average) {
    int divisor = 1;
#pragma unroll
    for (int axis = 0; axis < 3; ++axis) {
      const int start = place.source(p, axis, 0), step = p.dilation[axis];
      auto taps_before = [&](int position) {
        return position > start ? (position - start + step - 1) / step : (position - start) / step;
      };
      divisor *=
          min(taps_before(p.in[axis] + counted.after[axis]), p.size[axis]) - max(taps_before(-counted.before[axis]), 0);
    }
#pragma unroll
    for (int j = 0; j < N; ++j) results[j] /= divisor;
  }
  write_floats(p.y, p.y_dtype, place.result(p), results);
}

}  // namespace

void pool(Context&, const Tensor& x, const Pooling& pooling, const Tensor& y) {
  const ConvProblem p(x, Tensor(), pooling.window, x.columns(), y);
  Counted counted;
  for (int axis = 0; axis < 3; ++axis) {
    counted.before[axis] = int(pooling.counted_before[axis]), counted.after[axis] = int(pooling.counted_after[axis]);
  }
  const bool eights = moves_in_eights(p.channels, {p.x, p.y});
  launch_each(eights ? pool_kernel<8> : pool_kernel<1>, y.size() / (eights ? 8 : 1), p, pooling.kind, counted);
}

}  // namespace gpu
}  // namespace NN2CODE_NAMESPACE
