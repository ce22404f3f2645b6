// The geometry of convolution and pooling. Images are (batch, up to three spatial axes, channels).
#pragma once

#include "../runtime/tensor.h"

namespace NN2CODE_NAMESPACE {

// Always three axes: those that an image lacks come first, and do nothing. The result's shape implies the
// padding after.
struct Window {
  int64_t size[3] = {1, 1, 1}, stride[3] = {1, 1, 1}, dilation[3] = {1, 1, 1}, before[3] = {0, 0, 0};

  explicit Window(Sizes sizes) { set(size, sizes); }
  Window& strides(Sizes values) { return set(stride, values); }
  Window& dilations(Sizes values) { return set(dilation, values); }
  Window& padding(Sizes values) { return set(before, values); }
  int64_t taps() const { return size[0] * size[1] * size[2]; }
  // The input position that tap `tap` of output `at` covers.
  int64_t source(int axis, int64_t at, int64_t tap = 0) const {
    return at * stride[axis] - before[axis] + tap * dilation[axis];
  }

  // The first output whose window reaches beyond `length` inputs.
  int64_t inside_end(int axis, int64_t length) const {
    return floor_div(length - 1 - source(axis, 0, size[axis] - 1), stride[axis]) + 1;
  }

  Window& set(int64_t (&field)[3], Sizes values) {
    int64_t* next = field + 3 - values.size();
    for (int64_t value : values) *next++ = value;
    return *this;
  }
};

// An image's sizes, on three axes. A line is one row of pixels of one plane of one image.
struct Extent {
  int64_t batch, size[3] = {1, 1, 1};

  explicit Extent(const Tensor& image) : batch(image.dim(0)) {
    for (int axis = 1; axis < image.rank - 1; ++axis) size[axis + 4 - image.rank] = image.dim(axis);
  }
  int64_t width() const { return size[2]; }
  int64_t lines() const { return batch * size[0] * size[1]; }
  int64_t pixels() const { return lines() * width(); }
  int64_t line(int64_t image, int64_t z, int64_t y) const { return (image * size[0] + z) * size[1] + y; }
  bool holds(int axis, int64_t at) const { return static_cast<uint64_t>(at) < static_cast<uint64_t>(size[axis]); }
};

// A matrix as one image of one line.
inline Tensor as_line(const Tensor& matrix) {
  Tensor line(matrix.data, matrix.dtype, {1, matrix.rows(), matrix.columns()});
  line.pitch = matrix.pitch;
  return line;
}

// The lines of an image. They may be a ring that holds only the last few, for layers that run interleaved.
struct Lines {
  float* data;
  int64_t pitch, width, ring = INT64_MAX;

  Lines(float* first, int64_t pixel_pitch, int64_t pixels, int64_t kept)
      : data(first), pitch(pixel_pitch), width(pixels), ring(kept) {}
  explicit Lines(const Tensor& image) : data(image.as<float>()), pitch(image.pitch), width(image.dim(image.rank - 2)) {}
  float* operator[](int64_t line) const { return data + (line < ring ? line : line % ring) * width * pitch; }
};

}  // namespace NN2CODE_NAMESPACE
