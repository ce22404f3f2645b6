#include "quantised_images.h"

namespace NN2CODE_NAMESPACE {
namespace {

constexpr int64_t kBand = 256;

// The pixels under a window. Steps count elements.
struct BytePatch {
  const void *first, *end;
  int64_t lines, pixels, line_step, pixel_step;
  int64_t windows = 1, window_step = 0;  // further ones of the same shape, along the line
};

}  // namespace
}  // namespace NN2CODE_NAMESPACE

#define NN2CODE_KERNELS "../kernels/quantised_images.inl"
#include "../simd/each_isa.h"

namespace NN2CODE_NAMESPACE {
namespace {

int type_number(const Tensor& x) { return x.dtype == int16 ? 2 : x.dtype == int8; }

void write(const Tensor& y, int64_t at, int64_t value) {
  if (y.dtype == int16) {
    y.as<int16_t>()[at] = static_cast<int16_t>(value);
  } else {
    y.as<uint8_t>()[at] = static_cast<uint8_t>(value);
  }
}

// Calls `work(patch, first output pixel)` for all windows.
template <class Work>
void each_patch(Context& cx, const Tensor& x, const Window& w, const Tensor& y, Work work) {
  const Extent in(x), out(y);
  const int64_t item = size_of(x.dtype);
  const char* end = x.as<char>() + (most(x.rows() - 1, 0) * x.pitch + x.columns()) * item;
  // The first tap inside the image, and how many are.
  auto inside = [&](int axis, int64_t at, int64_t& count) {
    const int64_t start = w.source(axis, at), step = w.dilation[axis];
    count = w.size[axis];
    if (start >= 0 && start + (count - 1) * step < in.size[axis]) return start;
    const int64_t skipped = most(ceil_div(-start, step), 0);
    count = most(least(ceil_div(in.size[axis] - start, step), count) - skipped, 0);
    return count ? start + skipped * step : 0;
  };
  const int64_t inner_end = least(w.inside_end(2, in.width()), out.width());
  cx.parallel_ranges(
      out.lines(), out.width() * w.taps() * (y.columns() / 32 + 1), [&](int64_t begin, int64_t last, int) {
        BytePatch patch = {nullptr,
                           end,
                           0,
                           0,
                           w.dilation[1] * in.width() * x.pitch,
                           w.dilation[2] * x.pitch,
                           1,
                           w.stride[2] * x.pitch};
        for (int64_t line = begin; line < last; ++line) {
          const int64_t source = in.line(line / out.size[1], 0, inside(1, line % out.size[1], patch.lines));
          for (int64_t column = 0; column < out.width(); column += patch.windows) {
            patch.windows = w.source(2, column) < 0 ? 1 : most(inner_end - column, 1);
            patch.first = x.as<char>() + (source * in.width() + inside(2, column, patch.pixels)) * x.pitch * item;
            work(patch, line * out.width() + column);
          }
        }
      });
}

}  // namespace

void max_pool_bytes(Context& cx, const Tensor& x, const Window& window, const Tensor& y) {
  const auto kernel = NN2CODE_PICK(cx.cpu.isa, max_of_patches);
  const int64_t channels = y.columns();
  each_patch(cx, x, window, y, [&](const BytePatch& patch, int64_t pixel) {
    kernel(patch, channels, x.dtype == int8, y.as<uint8_t>() + pixel * y.pitch, y.pitch);
  });
}

void quantised_average_pool(Context& cx, const Tensor& x, const Window& window, const Tensor& y) {
  const auto add_up = NN2CODE_PICK(cx.cpu.isa, kSumsOfPatch)[type_number(x)];
  const int64_t channels = y.columns(), item = size_of(x.dtype);
  auto average = [&](BytePatch patch, int64_t pixel) {
    const int64_t count = most(patch.lines * patch.pixels, 1);
    alignas(kCacheLine) int32_t sums[kBand];
    for (int64_t first = 0; first < channels;
         first += kBand, patch.first = static_cast<const char*>(patch.first) + kBand * item) {
      const int64_t some = least(kBand, channels - first), at = pixel * y.pitch + first;
      add_up(patch, some, sums);
      if (item == 1 && count < 1 << 14) {
        NN2CODE_PICK(cx.cpu.isa, average_bytes)(
            sums, some, count, x.dtype == int8 ? Bounds{0, -128, 127} : Bounds{0, 0, 255}, y.as<uint8_t>() + at);
        continue;
      }
      for (int64_t c = 0; c < some; ++c) write(y, at + c, (sums[c] + (sums[c] > 0 ? count / 2 : -count / 2)) / count);
    }
  };
  each_patch(cx, x, window, y, [&](BytePatch patch, int64_t pixel) {
    const char* first = static_cast<const char*>(patch.first);
    for (int64_t i = 0; i < patch.windows; ++i)
      patch.first = first + i * patch.window_step * item, average(patch, pixel + i);
  });
}

void quantised_mean(Context& cx, const Tensor& x, Axes axes, int32_t zero, Multiplier multiplier, Bounds bounds,
                    const Tensor& y) {
  const Split s(x, axes);
  const int64_t count = most(s.length, 1), bands = ceil_div(s.inner, kBand), item = size_of(x.dtype);
  int shift = 0;
  while (count >> (shift + 1) && shift < 31 + multiplier.e) ++shift;
  const Multiplier m = {static_cast<int32_t>(shift_up(multiplier.q, shift) / count), multiplier.e - shift};
  cx.parallel_ranges(s.outer * bands, least(s.inner, kBand) * (s.length / 8 + 4), [&](int64_t begin, int64_t end, int) {
    alignas(kCacheLine) int32_t sums[kBand];
    for (int64_t i = begin; i < end; ++i) {
      const int64_t outer = i / bands, first = i % bands * kBand, some = least(kBand, s.inner - first);
      const char* from = x.as<char>() + (s.length ? outer * s.length * s.inner + first : 0) * item;
      if (s.inner == 1) {
        sums[0] = NN2CODE_PICK(cx.cpu.isa, kSumsOfRun)[type_number(x)](from, s.length);
      } else {
        NN2CODE_PICK(cx.cpu.isa, kSumsOfPatch)[type_number(x)]({from, nullptr, 1, s.length, 0, s.inner}, some, sums);
      }
      for (int64_t c = 0; c < some; ++c)
        write(y, outer * s.inner + first + c, saturate(scale_twice(sums[c] - zero * s.length, m), bounds));
    }
  });
}

}  // namespace NN2CODE_NAMESPACE
