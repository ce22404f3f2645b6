// Calls a generated loop. It takes a pointer for each tensor, and then the sizes that are open.
#pragma once

#include "../runtime/context.h"
#include "scalar.h"

#include <limits>

namespace NN2CODE_NAMESPACE {

enum class Fold { add, mul, min, max };

template <class T>
constexpr T kLargest =
    std::numeric_limits<T>::has_infinity ? std::numeric_limits<T>::infinity() : std::numeric_limits<T>::max();
template <class T>
constexpr T kSmallest =
    std::numeric_limits<T>::has_infinity ? static_cast<T>(-kLargest<double>) : std::numeric_limits<T>::lowest();

// The fold of no elements.
template <Fold F, class T>
constexpr T kStartOf = F == Fold::add   ? T(0)
                       : F == Fold::mul ? T(1)
                       : F == Fold::min ? kLargest<T>
                                        : kSmallest<T>;
// The type of a running result.
template <Fold F, class T>
using TotalOf = std::conditional_t<scalar::is_float<T> && (F == Fold::add || F == Fold::mul), double, T>;

namespace scalar {

template <Fold F, class T>
T fold(T a, T b) {
  if constexpr (F == Fold::add) {
    return add(a, b);
  } else if constexpr (F == Fold::mul) {
    return mul(a, b);
  } else {
    return F == Fold::min ? min(a, b) : max(a, b);
  }
}

}  // namespace scalar

// For a fixed size, compilers choose instructions that are slow to start.
inline void copy_long(void* to, const void* from, size_t bytes) {
  const volatile size_t hidden = bytes;
  std::memcpy(to, from, hidden);
}

template <class Pointer>
Pointer argument(const Tensor& x) {
  return static_cast<Pointer>(x.data);
}
template <class Size>
Size argument(int64_t size) {
  return size;
}

template <class... Parameters, class... Arguments>
void run_loop(Context&, void (*loop)(Parameters...), const Arguments&... arguments) {
  loop(argument<Parameters>(arguments)...);
}

struct Tasks {
  int64_t count, points;
  float cycles_a_point;
};

// For a loop that takes a range of tasks first.
template <class... Parameters, class... Arguments>
void run_tasks(Context& cx, void (*loop)(int64_t, int64_t, Parameters...), Tasks tasks, const Arguments&... arguments) {
  if (tasks.count < 2) return loop(0, tasks.count, argument<Parameters>(arguments)...);
  const float cycles = static_cast<float>(tasks.points) * tasks.cycles_a_point / static_cast<float>(tasks.count);
  cx.parallel_ranges(tasks.count, static_cast<int64_t>(cycles) + 1,
                     [&](int64_t begin, int64_t end, int) { loop(begin, end, argument<Parameters>(arguments)...); });
}

// Only the calling thread may fail, so a gather's indices are checked before its loop: every `step`-th from `first` on.
inline void require_indices(Context& cx, const Tensor& indices, int64_t size, int64_t first = 0, int64_t step = 1) {
  for (int64_t i = first, count = indices.size(); i < count; i += step) {
    const int64_t index = indices.as<int64_t>()[i];
    if (index < -size || index >= size) cx.fail_layer("an index is out of range for its axis", index, size);
  }
}

}  // namespace NN2CODE_NAMESPACE
