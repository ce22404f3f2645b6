#include "pool.h"

namespace NN2CODE_NAMESPACE {
namespace {

constexpr int kMostLines = 16, kFewChannels = 8;

// The pixels under a window, or under some of its lines.
struct Patch {
  const float* const* lines;
  int line_count;
  int64_t first, count, step;
  bool resume;
  float factor;
};

}  // namespace
}  // namespace NN2CODE_NAMESPACE

#define NN2CODE_KERNELS "../kernels/pool.inl"
#include "../simd/each_isa.h"

namespace NN2CODE_NAMESPACE {

Pooling::Taps Pooling::taps_at_border(int axis, int64_t start, int64_t size) const {
  const int64_t step = window.dilation[axis], all = window.size[axis];
  auto taps_before = [&](int64_t position) { return step == 1 ? position - start : ceil_div(position - start, step); };
  const int64_t skipped = most(taps_before(0), 0);
  return {start + skipped * step, most(least(taps_before(size), all) - skipped, 0),
          least(taps_before(size + counted_after[axis]), all) - most(taps_before(-counted_before[axis]), 0)};
}

namespace {

// Calls `visit(patch, is_last, counted)` with the lines under one line of the result, a few at a time.
// An average counts `counted` lines.
template <class Visit>
void each_patch(const Pooling& pooling, const Extent& in, const Extent& out, const Lines& from, int64_t line,
                Visit visit) {
  const Window& w = pooling.window;
  const int64_t plane = line / out.size[1];
  const Pooling::Taps z = pooling.taps(0, plane % out.size[0], in.size[0]),
                      y = pooling.taps(1, line % out.size[1], in.size[1]);
  const int64_t total = z.count * y.count;
  for (int64_t done = 0; done < most(total, 1); done += kMostLines) {
    const float* lines[kMostLines];
    const Patch patch = {
        lines, static_cast<int>(least(total - done, kMostLines)), 0, 0, w.dilation[2] * from.pitch, done > 0, 1};
    for (int i = 0; i < patch.line_count; ++i) {
      const int64_t tap = done + i;
      lines[i] = from[in.line(plane / out.size[0], z.first + tap / y.count * w.dilation[0],
                              y.first + tap % y.count * w.dilation[1])];
    }
    visit(patch, done + kMostLines >= total, z.counted * y.counted);
  }
}

}  // namespace

void pool_line(Isa isa, const Pooling& pooling, const Extent& in, const Extent& out, const Lines& from, int64_t line,
               float* to, int64_t to_pitch, int64_t channels) {
  const auto kernel =
      pooling.kind == Pooling::max ? NN2CODE_PICK(isa, pool_pixel<true>) : NN2CODE_PICK(isa, pool_pixel<false>);
  each_patch(pooling, in, out, from, line, [&](Patch patch, bool is_last, int64_t counted) {
    const bool divides = pooling.kind == Pooling::average && is_last;
    for (int64_t i = 0; i < out.width(); ++i) {
      const Pooling::Taps x = pooling.taps(2, i, in.width());
      patch.first = x.count ? x.first * from.pitch : 0;
      patch.count = x.count;
      if (divides) patch.factor = 1 / static_cast<float>(counted * x.counted);
      kernel(patch, channels, to + i * to_pitch);
    }
  });
}

void pool_by_axes(Context& cx, const Tensor& x, const Pooling& pooling, const Tensor& y) {
  if (!y.size() || x.pitch != x.columns()) return pool(cx, x, pooling, y);
  const Extent in(x), out(y);
  const Lines from(x), to(y);
  const Window& w = pooling.window;
  const bool is_max = pooling.kind == Pooling::max, divides = pooling.kind == Pooling::average;
  const auto kernel = is_max ? NN2CODE_PICK(cx.cpu.isa, pool_pixel<true>) : NN2CODE_PICK(cx.cpu.isa, pool_pixel<false>);
  const int64_t channels = y.columns(), starts = (out.width() - 1) * w.stride[2] + 1;
  // A line with its padding, and the pixels of the image that lie in it.
  const int64_t width = starts + (w.size[2] - 1) * w.dilation[2], first = within(w.before[2], 0, width);
  const int64_t count = within(in.width() + w.before[2], first, width) - first, skipped = most(-w.before[2], 0);
  const Workspace workspace = cx.workspace(0, 2 * width * channels * 4);
  const int64_t cycles = width * channels * (w.size[0] * w.size[1] + w.size[2] + 4) / 12 + 40;
  cx.parallel_ranges(out.lines(), cycles, [&](int64_t begin, int64_t end, int thread) {
    float *const row = reinterpret_cast<float*>(workspace.own(thread)), *const all = row + width * channels;
    for (int64_t i = 0; i < first * channels; ++i) row[i] = is_max ? -FLT_MAX : 0;
    for (int64_t i = (first + count) * channels; i < width * channels; ++i) row[i] = is_max ? -FLT_MAX : 0;
    for (int64_t line = begin; line < end; ++line) {
      int64_t counted = 0;
      each_patch(pooling, in, out, from, line, [&](Patch patch, bool, int64_t lines) {
        patch.first = skipped * channels, patch.count = 1, counted = lines;
        kernel(patch, count * channels, row + first * channels);
      });
      // With few channels, it is quicker to take the windows between the strides too.
      const float factor = divides ? 1 / static_cast<float>(counted * w.size[2]) : 1;
      Patch patch = {&row, 1, 0, w.size[2], w.dilation[2] * channels, false, factor};
      float* const result = to[line];
      if (w.stride[2] == 1 && to.pitch == channels) {
        kernel(patch, starts * channels, result);
      } else if (channels < kFewChannels) {
        kernel(patch, starts * channels, all);
        for (int64_t c = 0; c < channels; ++c) {
          for (int64_t i = 0; i < out.width(); ++i) result[i * to.pitch + c] = all[i * w.stride[2] * channels + c];
        }
      } else {
        for (int64_t i = 0; i < out.width(); ++i, patch.first += w.stride[2] * channels)
          kernel(patch, channels, result + i * to.pitch);
      }
      // The windows at the two ends may count fewer pixels.
      const int64_t inside = within(ceil_div(w.before[2], w.stride[2]), 0, out.width());
      const int64_t past = within(w.inside_end(2, in.width()), inside, out.width());
      for (int64_t i = inside ? 0 : past; divides && i < out.width(); i = i + 1 == inside ? past : i + 1) {
        const float more = static_cast<float>(w.size[2]) / static_cast<float>(pooling.taps(2, i, in.width()).counted);
        for (int64_t c = 0; c < channels; ++c) result[i * to.pitch + c] *= more;
      }
    }
  });
}

void pool(Context& cx, const Tensor& x, const Pooling& pooling, const Tensor& y) {
  const Extent in(x), out(y);
  const Lines from(x), to(y);
  const int64_t cycles = out.width() * (y.columns() * (pooling.window.taps() + 2) / 12 + 20);
  cx.parallel_ranges(out.lines(), cycles, [&](int64_t begin, int64_t end, int) {
    for (int64_t line = begin; line < end; ++line) {
      pool_line(cx.cpu.isa, pooling, in, out, from, line, to[line], to.pitch, y.columns());
    }
  });
}

}  // namespace NN2CODE_NAMESPACE
