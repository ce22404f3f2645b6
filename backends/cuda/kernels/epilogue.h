// What a layer on the GPU does to its sums before it stores them, in the order of the host's `Epilogue`.
#pragma once

#include "../kernels/epilogue.h"
#include "launch.h"

namespace NN2CODE_NAMESPACE {
namespace gpu {

// A residual is dense, and may have any float type.
struct Epilogue {
  const float *biases = nullptr, *slopes = nullptr, *scales = nullptr, *shifts = nullptr;
  const void* other = nullptr;
  DType other_dtype = float32;
  int32_t is_late = 0;
  float low = -INFINITY, high = INFINITY;
  Activation activation = Activation::none;
  int32_t unused = 0;  // the tape compares arguments byte for byte

  Epilogue& bias(const float* values) { return biases = values, *this; }
  Epilogue& residual(const Tensor& x) { return other = x.data, other_dtype = x.dtype, *this; }
  Epilogue& clamp(float from, float to) { return low = from, high = to, *this; }
  Epilogue& relu() { return clamp(0, INFINITY); }
  Epilogue& prelu(const float* values) { return slopes = values, then(Activation::prelu); }
  Epilogue& then(Activation function) { return activation = function, *this; }
  Epilogue& scale_shift(const float* by, const float* plus) { return scales = by, shifts = plus, *this; }
  Epilogue& late_residual(const Tensor& x) { return is_late = 1, residual(x); }

  bool clamps() const { return low > -INFINITY || high < INFINITY; }
  bool is_empty() const { return !biases && !scales && !other && !clamps() && activation == Activation::none; }
  // Whether all that it does, besides adding the bias and the residual, is one function that has a quick form.
  bool has_quick_function() const {
    return !scales && activation != Activation::prelu && activation != Activation::tanh &&
           (activation == Activation::none || !clamps());
  }
  // What tells apart the kernels that may serve it.
  void describe(Key& key) const;
};

// For what a library's kernel leaves undone. `y` may be `sums`.
void apply_epilogue(const Tensor& sums, const Epilogue& epilogue, const Tensor& y);
// The bias as the libraries want it, in the type of the result.
const void* bias_as(const Epilogue& epilogue, int64_t channels, DType dtype);

// Whether rows of `channels` at these addresses can be moved eight elements at a time.
inline bool moves_in_eights(int64_t channels, std::initializer_list<const void*> addresses, const Epilogue& e = {}) {
  for (const void* address : addresses) channels |= alignment_of(address) < 16;
  return channels % 8 == 0 && alignment_of(e.other) == 16;
}

}  // namespace gpu
}  // namespace NN2CODE_NAMESPACE
