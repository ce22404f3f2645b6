// Writing at int64 indices. A negative one counts from the end; one out of range fails the run.
#pragma once

#include "axes.h"

namespace NN2CODE_NAMESPACE {

// Combines `count` updates into the elements that they address. Null replaces them.
using Combine = void (*)(char* into, const char* updates, int64_t count);

template <class T, T (*F)(T, T)>
void combine_with(char* into, const char* updates, int64_t count) {
  T* to = reinterpret_cast<T*>(into);
  in_blocks(count, to, [&](int64_t i) { return F(to[i], reinterpret_cast<const T*>(updates)[i]); });
}

// `y` may be `x`.
void scatter_elements(Context& cx, const Tensor& x, const Tensor& indices, const Tensor& updates, int axis,
                      Combine combine, const Tensor& y);
void scatter_nd(Context& cx, const Tensor& x, const Tensor& indices, const Tensor& updates, Combine combine,
                const Tensor& y);

}  // namespace NN2CODE_NAMESPACE
