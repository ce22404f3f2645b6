// Matrix products by cuBLASLt, with as much of the epilogue as it takes. Sums are float32.
#pragma once

#include "choice.h"

namespace NN2CODE_NAMESPACE {
namespace gpu {

// Rows of `leading` elements, or such columns if it is transposed. A batch stride of 0 repeats one.
struct Matrices {
  const void* data;
  int64_t leading, batch_stride;
  bool is_transposed;
};

// The result is dense. It is float32 or has the operands' type, unless those are float32.
struct Product {
  Matrices a, b;
  void* y;
  DType dtype, y_dtype;
  int64_t batches, rows, depth, columns;
};

int64_t cublas_version();
std::vector<Method<Product>> cublas_methods(const Product& p, const Epilogue& e, const std::string& recipe);

}  // namespace gpu
}  // namespace NN2CODE_NAMESPACE
