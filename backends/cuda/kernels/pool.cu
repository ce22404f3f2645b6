#include "pool.h"

#include <cfloat>

#include "windows.cuh"

namespace NN2CODE_NAMESPACE {
namespace gpu {
namespace {

struct Counted {
  int before[3], after[3];
};

// Calls `visit` with the N channels of each pixel in the window, for any type and size.
template <int N>
struct AnyWindow {
  static constexpr int kChannels = N;

  template <class Visit>
  __device__ static void each(const ConvProblem& p, const Place& place, Visit visit) {
    place.each_tap(p, [&](int, int64_t pixel) {
      float x[N];
      read_floats(p.x, p.x_dtype, pixel + place.channel, x), visit(x);
    });
  }
};

// The same for a flat square, whose loads are all in flight at once.
template <class T, int Side>
struct SmallWindow {
  static constexpr int kChannels = 8;

  template <class Visit>
  __device__ static void each(const ConvProblem& p, const Place& place, Visit visit) {
    Halves<T, 8> pixels[Side * Side];
    bool exists[Side * Side];
#pragma unroll
    for (int i = 0; i < Side * Side; ++i) {
      const unsigned y = place.source(p, 1, i / Side), x = place.source(p, 2, i % Side);
      const int64_t pixel = ((int64_t{place.image} * p.in[1] + y) * p.in[2] + x) * p.channels;
      pixels[i] = {static_cast<const T*>(p.x) + pixel + place.channel, exists[i] = y < p.in[1] && x < p.in[2]};
    }
#pragma unroll
    for (int i = 0; i < Side * Side; ++i) {
      if (exists[i]) visit(pixels[i]);
    }
  }
};

template <class Taps>
__global__ void pool_kernel(unsigned count, ConvProblem p, Pooling::Kind kind, Counted counted) {
  constexpr int N = Taps::kChannels;
  await_inputs();
  if (thread_index() >= count) return;
  const Place place(p, thread_index(), N);
  float results[N];
#pragma unroll
  for (int j = 0; j < N; ++j) results[j] = kind == Pooling::max ? -FLT_MAX : 0;
  Taps::each(p, place, [&](const auto& x) {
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
  auto kernel = eights ? pool_kernel<AnyWindow<8>> : pool_kernel<AnyWindow<1>>;
  if (eights && p.x_dtype != float32 && p.is_flat() && p.size[1] == p.size[2] && (p.size[2] == 2 || p.size[2] == 3)) {
    kernel = for_half<decltype(kernel)>(p.x_dtype, [&](auto half) {
      return p.size[2] == 2 ? pool_kernel<SmallWindow<decltype(half), 2>> : pool_kernel<SmallWindow<decltype(half), 3>>;
    });
  }
  launch_each(kernel, y.size() / (eights ? 8 : 1), p, pooling.kind, counted);
}

}  // namespace gpu
}  // namespace NN2CODE_NAMESPACE
