// Matrix products in float64 and in integers, which wrap.
#pragma once

#include "../runtime/context.h"

namespace NN2CODE_NAMESPACE {

// Batches broadcast, and `b` may be a single matrix.
void plain_matmul(Context& cx, const Tensor& a, const Tensor& b, const Tensor& y);

}  // namespace NN2CODE_NAMESPACE
