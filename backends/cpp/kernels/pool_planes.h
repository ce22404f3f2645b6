// Pooling of float32 images of one channel.
#pragma once

#include "pool.h"

namespace NN2CODE_NAMESPACE {

void pool_planes(Context& cx, const Tensor& x, const Pooling& pooling, const Tensor& y);

}  // namespace NN2CODE_NAMESPACE
