#include "resize.h"

#include "elements.cuh"
#include "epilogue.h"

namespace NN2CODE_NAMESPACE {
namespace gpu {
namespace {

// `inner` counts packs of N.
template <int N>
__global__ void resize_kernel(unsigned count, const void* x, DType x_dtype, unsigned old_size, unsigned new_size,
                              unsigned inner, int taps, const int32_t* indices, const float* weights, void* y,
                              DType y_dtype) {
  await_inputs();
  const unsigned j = thread_index();
  if (j >= count) return;
  const int64_t first = int64_t{j / inner / new_size} * old_size * inner + j % inner,
                row = int64_t{j / inner % new_size} * taps;
  float sums[N] = {}, tap[N];
#pragma unroll 2
  for (int t = 0; t < taps; ++t) {
    read_floats(x, x_dtype, (first + int64_t{indices[row + t]} * inner) * N, tap);
#pragma unroll
    for (int k = 0; k < N; ++k) sums[k] += tap[k] * weights[row + t];
  }
  write_floats(y, y_dtype, int64_t{j} * N, sums);
}

}  // namespace

void resize(Context&, const Tensor& x, int axis, float scale, const Resampling& how, const Tensor& y) {
  if (!y.size()) return;
  // The host works out the taps, so that ties fall as they do there.
  struct Table : Kept {
    DeviceMemory memory;
  };
  AxisTaps taps(x.dim(axis), y.dim(axis), scale, how);
  Key key = {kResizeTaps, taps.old_size, taps.new_size, same_bits<int32_t>(scale), same_bits<int32_t>(how.cubic_a)};
  key.insert(key.end(), {int64_t(how.filter), int64_t(how.coordinates), int64_t(how.rounding), how.by_step,
                         how.exclude_outside, how.antialias});
  const Table& table = device().kept<Table>(key, [&] {
    std::vector<char> host(static_cast<size_t>(taps.bytes()));
    taps.compute(host.data());
    auto made = std::make_unique<Table>();
    upload_bytes(made->memory.reserve(taps.bytes()), host.data(), taps.bytes());
    device().tape.play();
    return made;
  });
  const int32_t* indices = reinterpret_cast<const int32_t*>(table.memory.data());
  const int64_t inner = x.count(axis + 1, x.rank), pack = moves_in_eights(inner, {x.data, y.data}) ? 8 : 1;
  launch_each(pack == 8 ? resize_kernel<8> : resize_kernel<1>, y.size() / pack, x.data, x.dtype,
              unsigned(taps.old_size), unsigned(taps.new_size), unsigned(inner / pack), int(taps.count), indices,
              reinterpret_cast<const float*>(indices + taps.new_size * taps.count), y.data, y.dtype);
}

}  // namespace gpu
}  // namespace NN2CODE_NAMESPACE
