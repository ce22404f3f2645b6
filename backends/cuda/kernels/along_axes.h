// Ops that need an algorithm along an axis, on the GPU.
#pragma once

#include "launch.h"

namespace NN2CODE_NAMESPACE {
namespace gpu {

void local_response_norm(Context& cx, const Tensor& x, int64_t before, int64_t after, float alpha, float beta,
                         float bias, const Tensor& y);
// A running sum of float32, int32 or int64.
void cumulate(Context& cx, const Tensor& x, int axis, const Tensor& y);

}  // namespace gpu
}  // namespace NN2CODE_NAMESPACE
