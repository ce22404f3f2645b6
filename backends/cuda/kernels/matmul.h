// Matrix products on the GPU.
#pragma once

#include "epilogue.h"

namespace NN2CODE_NAMESPACE {
namespace gpu {

// `weights` is a constant of (columns, depth). `x` may be pitched, and is first converted to their type.
void linear(Context& cx, const Tensor& x, const Tensor& weights, const Epilogue& epilogue, const Tensor& y);
// Batches broadcast, and `b` may be a single matrix.
void matmul(Context& cx, const Operand& a, const Operand& b, const Epilogue& epilogue, const Tensor& y);

}  // namespace gpu
}  // namespace NN2CODE_NAMESPACE
