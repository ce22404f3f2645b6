// Kernels whose results' sizes depend on the data. The first of each pair counts, and the second, which must
// come next, stores what the first left in the workspace.
#pragma once

#include <algorithm>

#include "../runtime/context.h"
#include "scalar.h"

namespace NN2CODE_NAMESPACE {

template <class T>
int count_in_run(const T* x) {
  uint8_t found = 0;
  for (int k = 0; k < 64; ++k) found = static_cast<uint8_t>(found + scalar::as_byte(scalar::cast<bool>(x[k])));
  return found;
}

template <class T>
int64_t count_non_zero(Context&, const Tensor& x) {
  const int64_t count = x.size(), rest = count - count % 64;
  int64_t found = 0;
  for (int64_t i = 0; i < rest; i += 64) found += count_in_run(x.as<T>() + i);
  for (int64_t i = rest; i < count; ++i) found += scalar::cast<bool>(x.as<T>()[i]);
  return found;
}

// Writes the positions of the elements `first + places[i]`. `at` is that of the start of `row`, and both move on.
int64_t* store_positions(const Tensor& x, int64_t first, const uint8_t* places, int count, int64_t& row, int64_t* at,
                         int64_t* out);

template <class T>
void store_non_zero(Context&, const Tensor& x, const Tensor& y) {
  int64_t *out = y.as<int64_t>(), row = 0, at[kMaxRank] = {};
  for (int64_t first = 0, count = x.size(); first < count; first += 64) {
    const T* run = x.as<T>() + first;
    const int length = static_cast<int>(least(count - first, 64));
    if (length == 64 && !count_in_run(run)) continue;
    uint8_t places[64];
    int found = 0;
    for (int k = 0; k < length; ++k) places[found] = static_cast<uint8_t>(k), found += scalar::cast<bool>(run[k]);
    out = store_positions(x, first, places, found, row, at, out);
  }
}

int64_t count_kept_boxes(Context& cx, const Tensor& boxes, const Tensor& scores, const Tensor& max_overlap,
                         const Tensor& min_score, int64_t limit);
void store_kept_boxes(Context& cx, const Tensor& y);

// Equal rows. Their number is in the order of first appearance.
struct Group {
  int64_t first, count, number;
};

// What `count_distinct` leaves in the workspace.
struct Grouping {
  Group* groups;
  int32_t *numbers, *table;  // each row's group, and room for four times as many

  Grouping(Context& cx, int64_t rows) {
    groups = reinterpret_cast<Group*>(cx.workspace(rows * 44, 0).shared);
    numbers = reinterpret_cast<int32_t*>(groups + rows), table = numbers + rows;
  }
};

template <class T>
int64_t count_distinct(Context& cx, const Tensor& rows, bool ascending) {
  const int64_t count = rows.dim(0), columns = rows.columns();
  if (!count) return 0;
  const T* const x = rows.as<T>();
  const Grouping found(cx, count);
  int bits = 1;
  while (int64_t{1} << bits < 2 * count) ++bits;
  std::fill_n(found.table, int64_t{1} << bits, -1);
  int32_t distinct = 0;
  for (int64_t i = 0; i < count; ++i) {
    const T* row = x + i * columns;
    uint64_t hash = 0;
    for (int64_t j = 0; j < columns; ++j) {  // a NaN equals nothing, and -0 equals 0
      hash ^= row[j] != row[j] ? static_cast<uint64_t>(i) : same_bits<scalar::Bits<T>>(row[j] == T(0) ? T(0) : row[j]);
      hash = (hash ^ hash >> 32) * 0x9e3779b97f4a7c15;
    }
    auto is_same = [&](int32_t group) {
      const T* other = x + found.groups[group].first * columns;
      return std::equal(row, row + columns, other, [](T a, T b) { return a == b; });
    };
    uint64_t place = hash >> (64 - bits);
    while (found.table[place] >= 0 && !is_same(found.table[place])) place = (place + 1) & ((uint64_t{1} << bits) - 1);
    if (found.table[place] < 0) found.groups[distinct] = {i, 0, distinct}, found.table[place] = distinct++;
    ++found.groups[found.numbers[i] = found.table[place]].count;
  }
  if (!ascending) return distinct;
  std::sort(found.groups, found.groups + distinct, [&](const Group& a, const Group& b) {
    for (int64_t j = 0; j < columns; ++j) {
      const T p = x[a.first * columns + j], q = x[b.first * columns + j];
      if (p != q) return p < q || (q != q && (p == p || a.first < b.first));
    }
    return false;
  });
  return distinct;
}

void store_distinct(Context& cx, const Tensor& rows, const Tensor& distinct, const Tensor& first, const Tensor& inverse,
                    const Tensor& counts);

}  // namespace NN2CODE_NAMESPACE
