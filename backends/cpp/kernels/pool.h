// Pooling. The float32 kernel takes pitched tensors.
#pragma once

#include <limits>

#include "../runtime/context.h"
#include "window.h"

namespace NN2CODE_NAMESPACE {

struct Pooling {
  enum Kind { max, average, sum } kind;
  Window window;
  // How many pixels before and after the image an average counts.
  int64_t counted_before[3] = {0, 0, 0}, counted_after[3] = {0, 0, 0};

  Pooling(Kind what, const Window& over) : kind(what), window(over) {}
  Pooling& counting(Sizes before, Sizes after) {
    return window.set(counted_before, before), window.set(counted_after, after), *this;
  }

  // The taps of one axis that cover pixels of the image, and how many an average divides by.
  struct Taps {
    int64_t first, count, counted;
  };
  NN2CODE_INLINE Taps taps(int axis, int64_t at, int64_t size) const {
    const int64_t start = window.source(axis, at), all = window.size[axis];
    if (start >= 0 && start + (all - 1) * window.dilation[axis] < size) return {start, all, all};
    return taps_at_border(axis, start, size);
  }

 private:
  Taps taps_at_border(int axis, int64_t start, int64_t size) const;
};

void pool(Context& cx, const Tensor& x, const Pooling& pooling, const Tensor& y);
// Down and then across, along whole lines: for few channels, or for large windows that overlap.
void pool_by_axes(Context& cx, const Tensor& x, const Pooling& pooling, const Tensor& y);
// One line of the result, for `channels` channels.
void pool_line(Isa isa, const Pooling& pooling, const Extent& in, const Extent& out, const Lines& from, int64_t line,
               float* to, int64_t to_pitch, int64_t channels);

// Calls `visit(output pixel, image, counted)` and then `tap(position in the plane)` for each of its taps.
template <class Visit, class Tap>
void each_window(const Pooling& pooling, const Extent& in, const Extent& out, Visit visit, Tap tap) {
  const Window& w = pooling.window;
  for (int64_t pixel = 0; pixel < out.pixels(); ++pixel) {
    const int64_t line = pixel / out.width(), plane = line / out.size[1];
    const Pooling::Taps z = pooling.taps(0, plane % out.size[0], in.size[0]),
                        y = pooling.taps(1, line % out.size[1], in.size[1]),
                        x = pooling.taps(2, pixel % out.width(), in.size[2]);
    visit(pixel, plane / out.size[0], z.counted * y.counted * x.counted);
    for (int64_t i = 0; i < z.count; ++i) {
      for (int64_t j = 0; j < y.count; ++j) {
        const int64_t first =
            in.line(0, z.first + i * w.dilation[0], y.first + j * w.dilation[1]) * in.width() + x.first;
        for (int64_t k = 0; k < x.count; ++k) tap(first + k * w.dilation[2]);
      }
    }
  }
}

template <class T>
void pool_of(Context&, const Tensor& x, const Pooling& pooling, const Tensor& y) {
  const int64_t channels = y.columns();
  const bool is_max = pooling.kind == Pooling::max;
  const T* image = nullptr;
  T* out = nullptr;
  T divisor = 1;
  auto start = [&](int64_t pixel, int64_t batch, int64_t counted) {
    image = x.as<T>() + batch * x.count(1, x.rank);
    out = y.as<T>() + pixel * channels;
    if (pooling.kind == Pooling::average) divisor = static_cast<T>(counted);
    for (int64_t c = 0; c < channels; ++c)
      out[c] = is_max ? std::numeric_limits<T>::lowest() : static_cast<T>(0 / divisor);
  };
  each_window(pooling, Extent(x), Extent(y), start, [&](int64_t position) {
    const T* in = image + position * channels;
    if (is_max) {
      for (int64_t c = 0; c < channels; ++c) out[c] = in[c] > out[c] ? in[c] : out[c];
    } else {
      for (int64_t c = 0; c < channels; ++c) out[c] = static_cast<T>(out[c] + in[c] / divisor);
    }
  });
}

template <class T>
void pool_indices(Context&, const Tensor& x, const Window& window, const Tensor& y) {
  const int64_t channels = y.columns();
  const T* image = nullptr;
  int64_t* out = nullptr;
  auto start = [&](int64_t pixel, int64_t batch, int64_t) {
    image = x.as<T>() + batch * x.count(1, x.rank);
    out = y.as<int64_t>() + pixel * channels;
    for (int64_t c = 0; c < channels; ++c) out[c] = -1;
  };
  each_window(Pooling(Pooling::max, window), Extent(x), Extent(y), start, [&](int64_t position) {
    for (int64_t c = 0; c < channels; ++c) {
      const T value = image[position * channels + c];
      if (out[c] < 0 ? value >= std::numeric_limits<T>::lowest() : value > image[out[c] * channels + c])
        out[c] = position;
    }
  });
}

}  // namespace NN2CODE_NAMESPACE
