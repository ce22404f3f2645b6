// Products too small for tiles, of any sizes and strides, as in a squeeze-and-excite block.
#pragma once

#include "cublas_plan.h"

namespace NN2CODE_NAMESPACE {
namespace gpu {

std::vector<Method<Product>> small_product_methods(const Product& p, const Epilogue& e, const std::string& recipe);

}  // namespace gpu
}  // namespace NN2CODE_NAMESPACE
