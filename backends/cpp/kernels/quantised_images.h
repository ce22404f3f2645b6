// Pooling and means of quantised tensors.
#pragma once

#include "axes.h"
#include "fixed_point.h"
#include "window.h"

namespace NN2CODE_NAMESPACE {

// Of 2-D images of bytes, which may be pitched.
void max_pool_bytes(Context& cx, const Tensor& x, const Window& window, const Tensor& y);

// The rest take int16 too. The average is that of the stored values, and padding does not count.
void quantised_average_pool(Context& cx, const Tensor& x, const Window& window, const Tensor& y);
// `multiplier` is yet to be divided by the count.
void quantised_mean(Context& cx, const Tensor& x, Axes axes, int32_t zero, Multiplier multiplier, Bounds bounds,
                    const Tensor& y);

}  // namespace NN2CODE_NAMESPACE
