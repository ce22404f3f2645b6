// A cuBLASLt with one plain kernel, which takes no epilogue.
#include "cublas_plan.h"

#include "../simd/halves.h"

namespace NN2CODE_NAMESPACE::gpu {
namespace {

float element(const Matrices& m, DType dtype, int64_t batch, int64_t row, int64_t column) {
  const int64_t i = batch * m.batch_stride + (m.is_transposed ? column * m.leading + row : row * m.leading + column);
  if (dtype == float32) return static_cast<const float*>(m.data)[i];
  return dtype == float16 ? static_cast<const Float16*>(m.data)[i].widen()
                          : static_cast<const BFloat16*>(m.data)[i].widen();
}

void kernel(Product p, float* sums) {
  for (int64_t i = 0; !threadIdx.x && i < p.batches * p.rows * p.columns; ++i) {
    const int64_t batch = i / p.columns / p.rows, row = i / p.columns % p.rows;
    double sum = 0;
    for (int64_t k = 0; k < p.depth; ++k)
      sum += double{element(p.a, p.dtype, batch, row, k)} * element(p.b, p.dtype, batch, k, i % p.columns);
    sums[i] = static_cast<float>(sum);
  }
}

void run(int, const Product& p, const Epilogue& e) {
  if (p.a.leading < (p.a.is_transposed ? p.rows : p.depth) || p.b.leading < (p.b.is_transposed ? p.depth : p.columns))
    emulated::die("cuBLASLt refuses such a leading dimension");
  Tensor sums(nullptr, float32, {p.batches * p.rows, p.columns});
  sums.data = device().scratch(Device::sums, sums.bytes());
  device().tape.launch(kernel, {1, 32}, p, sums.as<float>());
  apply_epilogue(sums, e, Tensor(p.y, p.y_dtype, {p.batches * p.rows, p.columns}));
}

}  // namespace

int64_t cublas_version() { return 0; }
std::vector<Method<Product>> cublas_methods(const Product&, const Epilogue&, const std::string& recipe) {
  return variants<Product>(1, recipe, [](int) { return true; }, run);
}

}  // namespace NN2CODE_NAMESPACE::gpu
