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
#ifndef NN2CODE_WITHOUT_WIDE_WINOGRAD
#include "integer_winograd_4x4.inl"
#endif

template <class Item = DotByte>
constexpr ProductKernel product_kernel() {
  ProductKernel kernel = {
      nullptr, nullptr, nullptr, nullptr, kLanes, kProductVectors * kLanes, kRowsOfTile<2, int16_t>};
  if constexpr (!std::is_void_v<Item>) kernel.of_bytes = run_block<Item>;
#if !NN2CODE_DOT_PRODUCT
  kernel.of_words = run_block<int16_t>;
#ifndef NN2CODE_WITHOUT_WINOGRAD
  kernel.winograd = run_winograd_block;
#endif
#endif
#ifndef NN2CODE_WITHOUT_WIDE_WINOGRAD
  // Only for the two kinds of x86 processor that are common, as each takes a while to compile.
  if constexpr (kLanes == (NN2CODE_DOT_PRODUCT ? 16 : 8)) kernel.wide_winograd = run_wide_winograd_block;
#endif
  return kernel;
}

constexpr ProductKernel kProductKernel = product_kernel();
