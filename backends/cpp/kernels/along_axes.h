// Running sums and sorting, for every type.
#pragma once

#include <algorithm>

#include "axes.h"
#include "scalar.h"

namespace NN2CODE_NAMESPACE {

// Stores `item(j)` for each `j`, in a form that compilers turn into vector code whatever the pointers may overlap.
template <class T, class Item>
NN2CODE_INLINE void in_blocks(int64_t count, T* to, Item item) {
  constexpr int kBlock = 8;
  int64_t j = 0;
  for (; j + kBlock <= count; j += kBlock) {
    T block[kBlock];
    for (int i = 0; i < kBlock; ++i) block[i] = item(j + i);
    for (int i = 0; i < kBlock; ++i) to[j + i] = block[i];
  }
  for (; j < count; ++j) to[j] = item(j);
}

template <class T, T (*F)(T, T)>
void cumulate(Context& cx, const Tensor& x, int axis, const Tensor& y) {
  const Split s(x, {axis, axis});
  // A strip of neighbouring lines advances together.
  constexpr int64_t kStrip = 1024;
  const int64_t strips = ceil_div(s.inner, kStrip);
  if (!y.size()) return;
  cx.parallel_ranges(
      s.outer * strips, s.length * (least(s.inner, kStrip) / 2 + 3), [&](int64_t begin, int64_t end, int) {
        const int64_t length = s.length, inner = s.inner;
        for (int64_t task = begin; task < end; ++task) {
          const int64_t first = strips == 1 ? 0 : task % strips * kStrip, count = least(inner - first, kStrip);
          const int64_t start = (strips == 1 ? task : task / strips) * length * inner + first;
          const T* in = x.as<T>() + start;
          T* out = y.as<T>() + start;
          if (inner == 1) {
            T total = out[0] = in[0];
            for (int64_t i = 1; i < length; ++i) out[i] = total = F(total, in[i]);
            continue;
          }
          for (int64_t j = 0; j < count; ++j) out[j] = in[j];
          for (int64_t i = 1; i < length; ++i) {
            in += inner, out += inner;
            in_blocks(count, out, [&](int64_t j) { return F(out[j - inner], in[j]); });
          }
        }
      });
}

// An order in which NaN is the largest value.
template <class T>
bool ranks_above(T a, T b) {
  return a > b || (scalar::is_nan(a) && !scalar::is_nan(b));
}

template <class T>
void top_k(Context& cx, const Tensor& x, int axis, bool largest, const Tensor& values, const Tensor& indices) {
  const Split s(x, {axis, axis});
  const int64_t k = values.dim(axis);
  if (!k) return;
  struct Entry {
    T value;
    int32_t index;
  };
  auto comes_first = [largest](const Entry& a, const Entry& b) {
    if (ranks_above(a.value, b.value)) return largest;
    return ranks_above(b.value, a.value) ? !largest : a.index < b.index;
  };
  const Workspace workspace = cx.workspace(0, s.length * 16);
  each_line(cx, s, 20, [&](int64_t line, int64_t offset, int thread) {
    Entry* entries = reinterpret_cast<Entry*>(workspace.own(thread));
    // Candidates pile up behind the best k so far, and are weeded out whenever there are as many again.
    const T* const in = x.as<T>() + offset;
    const int64_t inner = s.inner;
    int64_t count = 0;
    bool has_bar = false;
    for (int64_t i = 0; i < s.length; ++i) {
      if (has_bar) {  // most values fall short of it
        const T bar = entries[k - 1].value;
        while (i < s.length - 1 && (largest ? in[i * inner] <= bar : in[i * inner] >= bar)) ++i;
      }
      const Entry entry = {in[i * inner], static_cast<int32_t>(i)};
      if (!has_bar || comes_first(entry, entries[k - 1])) entries[count++] = entry;
      if (count == 2 * k + 16 || i == s.length - 1) {
        std::nth_element(entries, entries + k - 1, entries + count, comes_first);
        count = k, has_bar = true;
      }
    }
    std::sort(entries, entries + k, comes_first);
    for (int64_t i = 0, at = line / s.inner * k * s.inner + line % s.inner; i < k; ++i, at += s.inner) {
      values.as<T>()[at] = entries[i].value;
      indices.as<int64_t>()[at] = entries[i].index;
    }
  });
}

}  // namespace NN2CODE_NAMESPACE
