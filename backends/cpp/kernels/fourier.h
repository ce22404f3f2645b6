#pragma once

#include "../runtime/context.h"

namespace NN2CODE_NAMESPACE {

// The forward, unscaled discrete Fourier transform of (..., n, [real] or [real, imaginary]), float32 or float64.
// `y` is complex, and holds the first of the n frequencies.
void fourier(Context& cx, const Tensor& x, const Tensor& y);

}  // namespace NN2CODE_NAMESPACE
