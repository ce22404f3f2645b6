#include "depthwise_transpose.h"

namespace NN2CODE_NAMESPACE {
namespace {

// The taps of one axis that reach a result: the first, the pixel that it takes, and their number.
struct Reach {
  int32_t tap, pixel, count;
};

// From one such tap to the next, in floats.
struct ReachStep {
  int64_t weights, input;
};

struct ReachedLine {
  const float *input, *weights;
  int64_t planes, lines, pitch, channels;
  ReachStep steps[3];
};

}  // namespace
}  // namespace NN2CODE_NAMESPACE

#define NN2CODE_KERNELS "../kernels/depthwise_transpose.inl"
#include "../simd/each_isa.h"

namespace NN2CODE_NAMESPACE {

namespace {

// How far apart the taps and the pixels lie that reach one result.
struct Period {
  int64_t taps, pixels;

  Period(const Window& w, int axis) : taps(1) {
    while (taps * w.dilation[axis] % w.stride[axis]) ++taps;
    pixels = taps * w.dilation[axis] / w.stride[axis];
  }
};

Reach reach_of(const Window& w, int axis, Period period, int64_t at, int64_t size) {
  const int64_t stride = w.stride[axis], dilation = w.dilation[axis], place = at + w.before[axis];
  int64_t tap = most(ceil_div(place - (size - 1) * stride, dilation), 0);
  if (dilation == 1 && place >= tap) tap += (place - tap) % stride;
  for (; tap < w.size[axis] && tap * dilation <= place; ++tap) {
    if ((place - tap * dilation) % stride) continue;
    const int64_t pixel = (place - tap * dilation) / stride;
    const int64_t count = 1 + least((w.size[axis] - 1 - tap) / period.taps, pixel / period.pixels);
    return {static_cast<int32_t>(tap), static_cast<int32_t>(pixel), static_cast<int32_t>(count)};
  }
  return {0, 0, 0};
}

}  // namespace

void depthwise_transpose(Context& cx, const Tensor& x, const float* weights, const Window& w, const Epilogue& epilogue,
                         const Tensor& y) {
  if (!y.size()) return;
  const Extent in(x), out(y);
  const Period periods[] = {{w, 0}, {w, 1}, {w, 2}};
  const int64_t channels = y.columns(), width = out.width();
  ReachedLine shared = {nullptr, nullptr, 0, 0, x.pitch, channels, {}};
  for (int64_t axis = 2, tap_floats = channels, pixel_floats = x.pitch; axis >= 0; --axis) {
    shared.steps[axis] = {periods[axis].taps * tap_floats, -periods[axis].pixels * pixel_floats};
    tap_floats *= w.size[axis], pixel_floats *= in.size[axis];
  }
  Reach* across = reinterpret_cast<Reach*>(cx.workspace(width * sizeof(Reach), 0).shared);
  for (int64_t i = 0; i < width; ++i) across[i] = reach_of(w, 2, periods[2], i, in.width());

  const auto kernel = NN2CODE_PICK(cx.cpu.isa, spread_line);
  cx.parallel_ranges(out.lines(), width * (channels / 2 + 10), [&](int64_t begin, int64_t end, int) {
    for (int64_t line = begin; line < end; ++line) {
      const int64_t plane = line / out.size[1];
      const Reach deep = reach_of(w, 0, periods[0], plane % out.size[0], in.size[0]),
                  down = reach_of(w, 1, periods[1], line % out.size[1], in.size[1]);
      ReachedLine from = shared;
      from.input = Lines(x)[in.line(plane / out.size[0], deep.pixel, down.pixel)];
      from.weights = weights + (deep.tap * w.size[1] + down.tap) * w.size[2] * channels;
      from.planes = deep.count, from.lines = down.count;
      const Stored stored = {Lines(y)[line], y.pitch, line * width, 1, width, 0, channels};
      kernel(from, across, epilogue, stored);
      if (epilogue.has_tail()) epilogue.apply_tail(cx.cpu.isa, stored);
    }
  });
}

}  // namespace NN2CODE_NAMESPACE
