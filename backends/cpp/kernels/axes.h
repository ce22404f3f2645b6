// A tensor seen as (outer, length, inner) around some neighbouring axes.
#pragma once

#include "../runtime/context.h"

namespace NN2CODE_NAMESPACE {

struct Axes {
  int first, last;  // both included
};

struct Split {
  int64_t outer, length, inner;

  Split(const Tensor& x, Axes axes)
      : outer(x.count(0, axes.first)),
        length(x.count(axes.first, axes.last + 1)),
        inner(x.count(axes.last + 1, x.rank)) {}
};

// Calls `work(line, offset, thread)` for each line along the axes, whose elements are `inner` apart.
template <class Work>
void each_line(Context& cx, const Split& split, int64_t cycles, Work work) {
  cx.parallel_ranges(split.outer * split.inner, split.length * cycles + 10,
                     [&](int64_t begin, int64_t end, int thread) {
                       for (int64_t i = begin; i < end; ++i)
                         work(i, i / split.inner * split.length * split.inner + i % split.inner, thread);
                     });
}

// Stores `item(j)` for each `j`, in a form that compilers turn into vector code whatever the pointers may overlap.
template <class T, class Item>
NN2CODE_INLINE void in_blocks(int64_t count, T* to, Item item) {
  constexpr int kBlock = 8;
  int64_t j = 0;
  for (; j + kBlock <= count; j += kBlock) {
    T block[kBlock];
    NN2CODE_UNROLL
    for (int i = 0; i < kBlock; ++i) block[i] = item(j + i);
    NN2CODE_UNROLL
    for (int i = 0; i < kBlock; ++i) to[j + i] = block[i];
  }
  for (; j < count; ++j) to[j] = item(j);
}

}  // namespace NN2CODE_NAMESPACE
