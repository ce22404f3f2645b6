// clang-format off
#include "rescale.inl"
#include "integer_rows.inl"
#include "integer_product.inl"
// clang-format on

#ifndef NN2CODE_WITHOUT_RUN_TIME_WEIGHTS
#include "integer_packing.inl"
#endif
#ifndef NN2CODE_WITHOUT_DEPTHWISE
#include "integer_depthwise.inl"
#endif
#ifndef NN2CODE_WITHOUT_WINOGRAD
#if !NN2CODE_DOT_PRODUCT
#include "integer_winograd.inl"
#endif
#endif

template <class Item = DotByte>
constexpr ProductKernel product_kernel() {
  ProductKernel kernel = {nullptr, nullptr, nullptr, kLanes, kProductVectors * kLanes};
  if constexpr (!std::is_void_v<Item>) kernel.of_bytes = run_block<Item>;
#if !NN2CODE_DOT_PRODUCT
  kernel.of_words = run_block<int16_t>;
#ifndef NN2CODE_WITHOUT_WINOGRAD
  kernel.winograd = run_winograd_block;
#endif
#endif
  return kernel;
}

constexpr ProductKernel kProductKernel = product_kernel();
