// Running sums and sorting, for every type.
#pragma once

#include <algorithm>
#include <utility>

#include "axes.h"
#include "scalar.h"

namespace NN2CODE_NAMESPACE {

constexpr int kInclusive = -1;

// With another `start` than `kInclusive`, that number comes first, and each result lacks its own element.
template <class T, T (*F)(T, T)>
void cumulate(Context& cx, const Tensor& x, int axis, bool reverse, int start, const Tensor& y) {
  const Split s(x, {axis, axis});
  // A strip of neighbouring lines advances together.
  constexpr int64_t kStrip = 16384;
  const int64_t strips = ceil_div(s.inner, kStrip);
  if (!y.size()) return;
  cx.parallel_ranges(
      s.outer * strips, s.length * (least(s.inner, kStrip) / 2 + 3), [&](int64_t begin, int64_t end, int) {
        const int64_t length = s.length, inner = s.inner, step = reverse ? -inner : inner;
        const int64_t lag = start == kInclusive ? 0 : step;
        for (int64_t task = begin; task < end; ++task) {
          const int64_t first = strips == 1 ? 0 : task % strips * kStrip, count = least(inner - first, kStrip);
          const int64_t at =
              ((strips == 1 ? task : task / strips) * length + (reverse ? length - 1 : 0)) * inner + first;
          const T* in = x.as<T>() + at;
          T* out = y.as<T>() + at;
          if (inner == 1) {
            T total = out[0] = lag ? static_cast<T>(start) : in[0];
            for (int64_t i = 1; i < length; ++i) out[i * step] = total = F(total, in[i * step - lag]);
            continue;
          }
          if (lag) {
            std::fill_n(out, count, static_cast<T>(start));
          } else {
            in_blocks(count, out, [&](int64_t j) { return in[j]; });
          }
          for (int64_t i = 1; i < length; ++i) {
            in += step, out += step;
            in_blocks(count, out, [&](int64_t j) { return F(out[j - step], in[j - lag]); });
          }
        }
      });
}

// A number that is lower for a value that ranks higher. NaN is the largest value.
template <class T>
auto rank_of(T x, bool largest) {
  using Bits = scalar::Bits<T>;
  constexpr Bits kTop = Bits(1) << (8 * sizeof(T) - 1), kAll = static_cast<Bits>(-1);
  Bits bits = same_bits<Bits>(scalar::add(x, T(0)));  // which has no -0
  if constexpr (scalar::is_float<T>) {
    bits = x != x ? kAll : bits ^ (bits & kTop ? kAll : kTop);
  } else if constexpr (std::is_signed_v<T>) {
    bits ^= kTop;
  }
  return static_cast<Bits>(largest ? bits ^ kAll : bits);
}

// A rank and then an index, in one word where they fit.
template <class T>
auto entry_of(T x, int64_t index, bool largest) {
  if constexpr (sizeof(T) == 8) {
    return std::pair(rank_of(x, largest), static_cast<uint32_t>(index));
  } else {
    return uint64_t{rank_of(x, largest)} << 32 | static_cast<uint32_t>(index);
  }
}
inline int64_t index_of(uint64_t entry) { return entry & 0xffffffff; }
inline int64_t index_of(std::pair<uint64_t, uint32_t> entry) { return entry.second; }

// Leaves the best k of a line in order. There is room for an entry for each element.
template <bool Largest, class T, class Entry>
void find_best(const T* x, int64_t length, int64_t step, int64_t k, Entry* best) {
  constexpr int64_t kFew = 32, kRun = 16;
  int64_t count = 0;
  // A few stay in order, with no branch to mispredict. More pile up, and are weeded out when there are as many again.
  auto offer = [&](int64_t i) {
    Entry entry = entry_of(x[i * step], i, Largest);
    for (int64_t j = 0, sorted = k <= kFew ? count : 0; j < sorted; ++j) {
      const Entry other = best[j];
      best[j] = std::min(entry, other), entry = std::max(entry, other);
    }
    if (k > kFew || count < k) best[count++] = entry;
  };
  auto weed = [&] {
    if (k > kFew) std::nth_element(best, best + k - 1, best + count), count = k;
  };
  int64_t i = 0;
  for (const int64_t start = least(k > kFew ? 2 * k : 2 * k + 8, length); i < start; ++i) offer(i);
  weed();
  for (; i < length; i += kRun) {
    // Most values fall short of the last of the best.
    const T bar = x[index_of(best[k - 1]) * step];
    auto may_pass = [&](int64_t j) { return !(Largest ? x[j] <= bar : x[j] >= bar); };
    for (; step == 1 && i + kRun < length; i += kRun) {
      int passing = 0;
      for (int j = 0; j < kRun; ++j) passing += may_pass(i + j);
      if (passing) break;
    }
    int32_t passed[kRun], found = 0;
    for (int32_t j = 0, end = static_cast<int32_t>(least(length - i, kRun)); j < end; ++j)
      passed[found] = j, found += may_pass((i + j) * step);
    for (int32_t j = 0; j < found; ++j) offer(i + passed[j]);
    if (count >= 2 * k) weed();
  }
  weed();
  if (k > kFew) std::sort(best, best + k);
}

template <class T, bool Largest>
void top_k(Context& cx, const Tensor& x, int axis, const Tensor& values, const Tensor& indices) {
  using Entry = decltype(entry_of(T(), 0, Largest));
  const Split s(x, {axis, axis});
  const int64_t k = values.dim(axis);
  if (!k) return;
  const Workspace workspace = cx.workspace(0, s.length * sizeof(Entry));
  each_line(cx, s, 3, [&](int64_t line, int64_t offset, int thread) {
    Entry* best = reinterpret_cast<Entry*>(workspace.own(thread));
    const T* const in = x.as<T>() + offset;
    find_best<Largest>(in, s.length, s.inner, k, best);
    for (int64_t i = 0, at = line / s.inner * k * s.inner + line % s.inner; i < k; ++i, at += s.inner) {
      indices.as<int64_t>()[at] = index_of(best[i]);
      values.as<T>()[at] = in[index_of(best[i]) * s.inner];
    }
  });
}

}  // namespace NN2CODE_NAMESPACE
