#include "selection.h"

#include <algorithm>
#include <cstring>

namespace NN2CODE_NAMESPACE {
namespace {

struct Box {
  float top, left, bottom, right;

  explicit Box(const float* c)
      : top(std::min(c[0], c[2])),
        left(std::min(c[1], c[3])),
        bottom(std::max(c[0], c[2])),
        right(std::max(c[1], c[3])) {}
  float area() const { return (bottom - top) * (right - left); }

  bool overlaps(const Box& other, float limit) const {
    const float height = std::min(bottom, other.bottom) - std::max(top, other.top);
    const float width = std::min(right, other.right) - std::max(left, other.left);
    if (limit >= 0 && !(height > 0 && width > 0)) return false;
    const float shared = std::max(height, 0.0f) * std::max(width, 0.0f);
    return shared / (area() + other.area() - shared) > limit;
  }
};

struct Candidate {
  float score;
  int32_t index;
};

}  // namespace

int64_t count_kept_boxes(Context& cx, const Tensor& boxes, const Tensor& scores, const Tensor& max_overlap,
                         const Tensor& min_score, int64_t limit) {
  const int64_t count = scores.dim(2), classes = scores.dim(1), lists = scores.dim(0) * classes;
  limit = within(limit, 0, count);
  const float overlap = *max_overlap.as<float>(), bar = *min_score.as<float>();
  char* memory = cx.workspace(lists * limit * 24 + count * (sizeof(Candidate) + sizeof(Box)), 0).shared;
  int64_t *results = reinterpret_cast<int64_t*>(memory), *next = results;
  Candidate* heap = reinterpret_cast<Candidate*>(results + lists * limit * 3);
  Box* kept = reinterpret_cast<Box*>(heap + count);
  auto is_worse = [](const Candidate& a, const Candidate& b) {
    return a.score < b.score || (a.score == b.score && a.index > b.index);
  };

  for (int64_t list = 0; list < lists; ++list) {
    Candidate* end = heap;
    for (int32_t i = 0; i < count; ++i) {
      const float score = scores.as<float>()[list * count + i];
      if (score > bar) *end++ = {score, i};
    }
    std::make_heap(heap, end, is_worse);
    for (int64_t found = 0; found < limit && end != heap;) {
      std::pop_heap(heap, end--, is_worse);
      const Box box(boxes.as<float>() + (list / classes * count + end->index) * 4);
      if (std::any_of(kept, kept + found, [&](const Box& other) { return box.overlaps(other, overlap); })) continue;
      kept[found++] = box;
      *next++ = list / classes, *next++ = list % classes, *next++ = end->index;
    }
  }
  return (next - results) / 3;
}

void store_kept_boxes(Context& cx, const Tensor& y) {
  std::memcpy(y.data, cx.workspace(0, 0).shared, static_cast<size_t>(y.bytes()));
}

int64_t* store_positions(const Tensor& x, int64_t first, const uint8_t* places, int count, int64_t& row, int64_t* at,
                         int64_t* out) {
  const int inner = x.rank - 1;
  const int64_t columns = x.columns();
  int64_t row_start = row * columns;
  for (int i = 0; i < count; ++i, out += inner + 1) {
    const int64_t element = first + places[i];
    if (element - row_start >= columns) {
      int64_t rest = row = element / columns;
      row_start = row * columns;
      for (int axis = inner - 1; axis >= 0; rest /= x.sizes[axis--]) at[axis] = rest % x.sizes[axis];
    }
    for (int axis = 0; axis < inner; ++axis) out[axis] = at[axis];
    out[inner] = element - row_start;
  }
  return out;
}

void store_distinct(Context& cx, const Tensor& rows, const Tensor& distinct, const Tensor& first, const Tensor& inverse,
                    const Tensor& counts) {
  const int64_t count = rows.dim(0), bytes = rows.columns() * size_of(rows.dtype);
  const Grouping found(cx, count);
  for (int32_t i = 0; i < distinct.dim(0); ++i) {
    const Group& group = found.groups[i];
    std::memcpy(distinct.as<char>() + i * bytes, rows.as<char>() + group.first * bytes, static_cast<size_t>(bytes));
    first.as<int64_t>()[i] = group.first, counts.as<int64_t>()[i] = group.count, found.table[group.number] = i;
  }
  for (int64_t i = 0; i < count; ++i) inverse.as<int64_t>()[i] = found.table[found.numbers[i]];
}

}  // namespace NN2CODE_NAMESPACE
