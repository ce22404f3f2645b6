#include "small_product.h"

#include "epilogue.cuh"
#include "loop.cuh"

namespace NN2CODE_NAMESPACE {
namespace gpu {
namespace {

struct Sums {
  const void *a, *b;
  void* y;
  int row_stride, a_step, column_stride, b_step, depth, columns, lanes;
  DType y_dtype;
};

// So many lanes share each sum.
template <class T>
__global__ void small_product_kernel(unsigned count, const __grid_constant__ Sums s,
                                     const __grid_constant__ Epilogue e) {
  constexpr int kAtOnce = 8;
  const unsigned result = min(thread_index(), count - 1) / s.lanes, lane = threadIdx.x % s.lanes;
  const T* const a = static_cast<const T*>(s.a) + result / s.columns * s.row_stride;
  const T* const b = static_cast<const T*>(s.b) + result % s.columns * s.column_stride;
  const Finisher<1> finish(e, result % s.columns, s.y, s.y_dtype);
  await_inputs();
  float sum[1] = {};
  for (int first = lane; first < s.depth; first += kAtOnce * s.lanes) {
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      const int k = min(first + i * s.lanes, s.depth - 1);
      const float product = widened(a[k * s.a_step]) * widened(b[k * s.b_step]);
      sum[0] += first + i * s.lanes < s.depth ? product : 0;
    }
  }
  for (int distance = 1; distance < s.lanes; distance *= 2) sum[0] += from_other_lane(sum[0], distance);
  if (!lane && thread_index() < count) finish(sum, result);
}

constexpr int kLanes[] = {1, 4, 32};

void run_variant(int variant, const Product& p, const Epilogue& e) {
  auto stride = [](const Matrices& m, bool is_down) { return is_down != m.is_transposed ? int(m.leading) : 1; };
  const Sums s = {p.a.data,           p.b.data,          p.y,          stride(p.a, true), stride(p.a, false),
                  stride(p.b, false), stride(p.b, true), int(p.depth), int(p.columns),    kLanes[variant],
                  p.y_dtype};
  const auto narrow = for_half<void (*)(unsigned, Sums, Epilogue)>(
      p.dtype, [](auto half) { return small_product_kernel<decltype(half)>; });
  launch_each(narrow ? narrow : small_product_kernel<float>, p.rows * p.columns * s.lanes, s, e);
}

}  // namespace

std::vector<Method<Product>> small_product_methods(const Product& p, const Epilogue&, const std::string& recipe) {
  constexpr double kMostProducts = 1 << 23;
  const bool fits = p.batches == 1 && double(p.rows) * p.depth * p.columns <= kMostProducts &&
                    most(p.a.leading, p.b.leading) * most(p.rows, most(p.depth, p.columns)) < 1 << 30;
  auto applies = [&](int variant) { return fits && kLanes[variant] <= p.depth; };
  return variants<Product>(int(std::size(kLanes)), recipe, applies, run_variant);
}

}  // namespace gpu
}  // namespace NN2CODE_NAMESPACE
