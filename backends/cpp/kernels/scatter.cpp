#include "scatter.h"

#include <cstring>

namespace NN2CODE_NAMESPACE {
namespace {

NN2CODE_INLINE int64_t checked(Context& cx, int64_t index, int64_t size) {
  if (index < -size || index >= size) cx.fail_layer("an index is out of range for its axis", index, size);
  return index < 0 ? index + size : index;
}

NN2CODE_INLINE void copy_bytes(char* to, const char* from, int64_t bytes) {
  if (bytes == 4) {
    std::memcpy(to, from, 4);
  } else if (bytes == 1) {
    *to = *from;
  } else if (bytes == 8) {
    std::memcpy(to, from, 8);
  } else {
    std::memcpy(to, from, static_cast<size_t>(bytes));
  }
}

void copy_unless_in_place(const Tensor& x, const Tensor& y) {
  if (x.data != y.data && x.size()) copy_bytes(y.as<char>(), x.as<char>(), x.bytes());
}

// Calls `visit(i, offset)` with the element of `x` that index number `i` addresses.
template <class Visit>
void each_addressed(Context& cx, const Tensor& x, const Tensor& indices, int axis, Visit visit) {
  if (!indices.size()) return;
  const Strided grid(indices);
  Strided others(x);
  const int64_t stride = others.strides[axis], size = x.dim(axis), columns = indices.columns();
  others.strides[axis] = 0;
  const int64_t* const places = indices.as<int64_t>();
  const int64_t step = others.strides[x.rank - 1];
  for (int64_t row = 0, rows = indices.rows(); row < rows; ++row) {
    const int64_t first = others.offset(row, x.rank - 1, grid);
    for (int64_t j = 0, i = row * columns; j < columns; ++j, ++i) {
      visit(i, first + j * step + checked(cx, places[i], size) * stride);
    }
  }
}

// Calls `visit(i, offset, count)` with the elements of `x` that row `i` of the indices addresses.
template <class Visit>
void each_slice(Context& cx, const Tensor& x, const Tensor& indices, Visit visit) {
  const int depth = static_cast<int>(indices.columns());
  const int64_t count = x.count(depth, x.rank);
  for (int64_t i = 0, rows = indices.rows(); i < rows; ++i) {
    int64_t offset = 0;
    for (int j = 0; j < depth; ++j) {
      const int64_t size = x.dim(j);
      offset = offset * size + checked(cx, indices.as<int64_t>()[i * depth + j], size);
    }
    visit(i, offset * count, count);
  }
}

}  // namespace

void scatter_elements(Context& cx, const Tensor& x, const Tensor& indices, const Tensor& updates, int axis,
                      Combine combine, const Tensor& y) {
  const int64_t item = size_of(x.dtype);
  copy_unless_in_place(x, y);
  char* const to = y.as<char>();
  const char* const from = updates.as<char>();
  if (combine) {
    each_addressed(cx, y, indices, axis, [=](int64_t i, int64_t at) { combine(to + at * item, from + i * item, 1); });
  } else if (item == 4) {
    each_addressed(cx, y, indices, axis, [=](int64_t i, int64_t at) { std::memcpy(to + at * 4, from + i * 4, 4); });
  } else {
    each_addressed(cx, y, indices, axis,
                   [=](int64_t i, int64_t at) { copy_bytes(to + at * item, from + i * item, item); });
  }
}

void scatter_nd(Context& cx, const Tensor& x, const Tensor& indices, const Tensor& updates, Combine combine,
                const Tensor& y) {
  const int64_t item = size_of(x.dtype);
  copy_unless_in_place(x, y);
  each_slice(cx, y, indices, [&](int64_t i, int64_t offset, int64_t count) {
    char* to = y.as<char>() + offset * item;
    const char* from = updates.as<char>() + i * count * item;
    combine ? combine(to, from, count) : copy_bytes(to, from, count * item);
  });
}

}  // namespace NN2CODE_NAMESPACE
