#include "resize.h"

#define NN2CODE_KERNELS "../kernels/resize.inl"
#include "../simd/each_isa.h"

namespace NN2CODE_NAMESPACE {
namespace {

constexpr int64_t kFewToResize = 4, kRowsInLanes = 16;

double filter_weight(double distance, const Resampling& how) {
  const double d = std::fabs(distance), a = how.cubic_a;
  if (how.filter == Filter::linear) return d < 1 ? 1 - d : 0;
  return d < 1 ? ((a + 2) * d - (a + 3)) * d * d + 1 : d < 2 ? (((d - 5) * d + 8) * d - 4) * a : 0;
}

double rounded(double at, Rounding rounding) {
  switch (rounding) {
    case Rounding::ceil:
      return std::ceil(at);
    case Rounding::half_up:
      return std::floor(at + 0.5);
    case Rounding::half_down:
      return std::ceil(at - 0.5);
    default:
      return std::floor(at);
  }
}

// Keeps the compiler from fusing a product with the sum after it, which would round otherwise.
float stored(float x) {
  volatile float copy = x;
  return copy;
}

// `Bytes` is 0 where only `item` knows the size of an element.
template <size_t Bytes>
void pick_nearest(const char* from, const AxisTaps& axis, int64_t item, char* to) {
  const size_t bytes = Bytes ? Bytes : static_cast<size_t>(item);
  const int32_t* const indices = axis.indices;
  for (size_t j = 0, count = static_cast<size_t>(axis.new_size); j < count; ++j)
    std::memcpy(to + j * bytes, from + indices[j] * bytes, bytes);
}

}  // namespace

AxisTaps::AxisTaps(int64_t from, int64_t to, float factor, const Resampling& method)
    : old_size(from), new_size(to), count(1), scale(factor), how(method) {
  if (how.filter != Filter::nearest && (from != to || (scale != 0 && scale != 1))) {
    count = 2 * static_cast<int64_t>(std::ceil((how.filter == Filter::linear ? 1 : 2) / shrink()));
  }
}

double AxisTaps::shrink() const {
  return how.antialias ? std::fmin(scale ? scale : static_cast<double>(new_size) / static_cast<double>(old_size), 1)
                       : 1;
}

double AxisTaps::position(int64_t index) const {
  if (how.coordinates == Coordinates::exact_half_pixel) {
    return (static_cast<double>(index) + 0.5) * static_cast<double>(old_size) / static_cast<double>(new_size) - 0.5;
  }
  const float from = static_cast<float>(old_size), to = static_cast<float>(new_size),
              factor = scale ? scale : to / from;
  const Coordinates kind = how.coordinates;
  float at = static_cast<float>(index);
  if (old_size == new_size && factor == 1) return at;
  if (new_size == 1 && (kind == Coordinates::align_corners || kind == Coordinates::pytorch_half_pixel)) return 0;
  if (kind == Coordinates::align_corners)
    return how.by_step ? at * ((from - 1) / (to - 1)) : at * (from - 1) / (to - 1);
  if (kind != Coordinates::asymmetric) at += 0.5f;
  at = stored(how.by_step ? at * (from / to) : at / factor);
  if (kind == Coordinates::half_pixel_symmetric) at += stored(from / 2 * (1 - to / (factor * from)));
  return kind == Coordinates::asymmetric || kind == Coordinates::pixel_centres ? at : at - 0.5f;
}

void AxisTaps::compute(char* memory) {
  indices = reinterpret_cast<int32_t*>(memory);
  weights = reinterpret_cast<float*>(indices + new_size * count);
  const double narrowing = shrink(), last = static_cast<double>(old_size - 1);
  for (int64_t i = 0; i < new_size; ++i) {
    const double at = position(i),
                 first = count == 1 ? rounded(at, how.rounding) : std::floor(at) + 1 - static_cast<double>(count / 2);
    double total = 0;
    for (int64_t t = 0; t < count; ++t) {
      const double tap = first + static_cast<double>(t), inside = tap > 0 ? (tap < last ? tap : last) : 0;
      const double weight = count == 1                             ? 1
                            : how.exclude_outside && tap != inside ? 0
                                                                   : filter_weight((tap - at) * narrowing, how);
      indices[i * count + t] = static_cast<int32_t>(inside);
      weights[i * count + t] = static_cast<float>(weight);
      total += weight;
    }
    for (int64_t t = 0; t < count; ++t) weights[i * count + t] /= static_cast<float>(total);
  }
}

void resize(Context& cx, const Tensor& x, int axis, std::initializer_list<float> scales, const Resampling& how,
            const Tensor& y) {
  if (!y.size()) return;
  const bool is_nearest = how.filter == Filter::nearest;
  const int last = axis + static_cast<int>(scales.size()) - 1;
  const int64_t inner = x.count(last + 1, x.rank), item = inner * size_of(x.dtype);
  // A lone axis goes down if whole vectors follow it, and else across.
  const bool goes_across = last > axis || inner <= kFewToResize, goes_down = last > axis || !goes_across;
  AxisTaps down(goes_down ? x.dim(axis) : 1, goes_down ? y.dim(axis) : 1, goes_down ? scales.begin()[0] : 0, how);
  AxisTaps across(goes_across ? x.dim(last) : 1, goes_across ? y.dim(last) : 1, goes_across ? scales.end()[-1] : 0,
                  how);
  const int64_t old_row = across.old_size * item, new_row = across.new_size * item,
                rows = y.count(0, axis) * down.new_size;
  const bool is_in_lanes =
      !is_nearest && inner <= kFewToResize && rows >= 4 && 3 * across.new_size * across.count > across.old_size;
  const Workspace workspace =
      cx.workspace(down.bytes() + across.bytes(), is_nearest ? 0 : old_row * (is_in_lanes ? kRowsInLanes : 1));
  down.compute(workspace.shared);
  across.compute(workspace.shared + down.bytes());

  const int64_t cycles = new_row * across.count / 16 + across.new_size * 4;
  cx.parallel_ranges(rows, cycles, [&](int64_t begin, int64_t end, int thread) {
    if (is_in_lanes) {
      return NN2CODE_PICK(cx.cpu.isa, resample_in_lanes)(x.as<float>(), down, across, inner, begin, end,
                                                         reinterpret_cast<float*>(workspace.own(thread)),
                                                         y.as<float>());
    }
    for (int64_t row = begin; row < end; ++row) {
      const int64_t i = row % down.new_size;
      const char* image = x.as<char>() + row / down.new_size * down.old_size * old_row;
      char* out = y.as<char>() + row * new_row;
      if (!is_nearest) {
        const auto kernel = NN2CODE_PICK(cx.cpu.isa, resample);
        float* between = reinterpret_cast<float*>(goes_across ? workspace.own(thread) : out);
        kernel(reinterpret_cast<const float*>(image), down, i, i + 1, across.old_size * inner, between);
        if (goes_across) kernel(between, across, 0, across.new_size, inner, reinterpret_cast<float*>(out));
      } else if (row > begin && i > 0 && down.indices[i] == down.indices[i - 1]) {
        std::memcpy(out, out - new_row, static_cast<size_t>(new_row));
      } else {
        const auto pick = item == 4    ? pick_nearest<4>
                          : item == 1  ? pick_nearest<1>
                          : item == 3  ? pick_nearest<3>
                          : item == 8  ? pick_nearest<8>
                          : item == 12 ? pick_nearest<12>
                                       : pick_nearest<0>;
        pick(image + down.indices[i] * old_row, across, item, out);
      }
    }
  });
}

}  // namespace NN2CODE_NAMESPACE
