#include "along_axes.h"

#include "../kernels/scalar.h"
#include "elements.cuh"

namespace NN2CODE_NAMESPACE {
namespace gpu {
namespace {

__global__ void response_norm_kernel(unsigned count, const void* x, DType x_dtype, int channels, int before, int after,
                                     float alpha, float beta, float bias, void* y, DType y_dtype) {
  await_inputs();
  const unsigned i = thread_index();
  if (i >= count) return;
  const int channel = i % channels;
  float sum = 0;
  for (int k = -min(before, channel); k <= min(after, channels - 1 - channel); ++k) {
    const float neighbour = read(x, x_dtype, int64_t{i} + k);
    sum += neighbour * neighbour;
  }
  write(y, y_dtype, i, read(x, x_dtype, i) * powf(bias + alpha * sum, -beta));
}

// A warp takes a line, 32 elements at a time.
template <class T>
__global__ void cumulate_kernel(unsigned count, const void* x, unsigned length, unsigned inner, void* y) {
  await_inputs();
  if (thread_index() >= count) return;
  const unsigned line = thread_index() / 32, lane = threadIdx.x % 32;
  const int64_t first = int64_t{line / inner} * length * inner + line % inner;
  T before = 0;
  for (unsigned i = lane; i - lane < length; i += 32) {
    T sum = i < length ? static_cast<const T*>(x)[first + int64_t{i} * inner] : 0;
    for (unsigned distance = 1; distance < 32; distance *= 2) {
      const T earlier = __shfl_up_sync(kWholeWarp, sum, distance);
      if (lane >= distance) sum = scalar::add(earlier, sum);
    }
    if (i >= 32) sum = scalar::add(before, sum);
    if (i < length) static_cast<T*>(y)[first + int64_t{i} * inner] = sum;
    before = __shfl_sync(kWholeWarp, sum, 31);
  }
}

}  // namespace

void local_response_norm(Context&, const Tensor& x, int64_t before, int64_t after, float alpha, float beta, float bias,
                         const Tensor& y) {
  launch_each(response_norm_kernel, y.size(), x.data, x.dtype, int(x.columns()), int(before), int(after), alpha, beta,
              bias, y.data, y.dtype);
}

void cumulate(Context&, const Tensor& x, int axis, const Tensor& y) {
  if (!y.size()) return;
  const auto kernel = y.dtype == float32 ? cumulate_kernel<float>
                      : y.dtype == int32 ? cumulate_kernel<int32_t>
                                         : cumulate_kernel<int64_t>;
  launch_each(kernel, y.size() / y.dim(axis) * 32, x.data, unsigned(y.dim(axis)), unsigned(y.count(axis + 1, y.rank)),
              y.data);
}

}  // namespace gpu
}  // namespace NN2CODE_NAMESPACE
