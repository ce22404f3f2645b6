// Determinants of float32 or float64 matrices, computed in float64.
#pragma once

#include "../runtime/context.h"

namespace NN2CODE_NAMESPACE {

void determinant(Context& cx, const Tensor& x, const Tensor& y);

}  // namespace NN2CODE_NAMESPACE
