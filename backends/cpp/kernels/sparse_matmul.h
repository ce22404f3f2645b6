// A matrix product as `sparse_conv.h` does it, or as `matvec.h` if there is one row.
#pragma once

#include "matvec.h"
#include "sparse_conv.h"

namespace NN2CODE_NAMESPACE {

inline void sparse_matmul(Context& cx, const Tensor& x, const Packed& weights, const Epilogue& epilogue,
                          const Tensor& y) {
  if (x.rows() == 1) return matvec(cx, x, weights, epilogue, y);
  sparse_conv(cx, as_line(x), weights, Window({1}), epilogue, as_line(y));
}

}  // namespace NN2CODE_NAMESPACE
