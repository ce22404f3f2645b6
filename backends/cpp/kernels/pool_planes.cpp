#include "pool_planes.h"

namespace NN2CODE_NAMESPACE {
namespace {

// Each pass takes several lines, since a load must wait long for a store that it only overlaps.
constexpr int64_t kLinesAtOnce = 12;

// The lines of the image that one line of the result takes.
struct UnderLine {
  const float* x;
  int64_t planes, lines;
  float factor;
};

struct PlanePooling {
  const Pooling& pooling;
  Extent in, out;
  const float* x;
  float* y;
  const float* factors;  // for each result of a line
  int64_t pitch;         // of a padded line, with room for whole vectors
};

}  // namespace
}  // namespace NN2CODE_NAMESPACE

#define NN2CODE_KERNELS "../kernels/pool_planes.inl"
#include "../simd/each_isa.h"

namespace NN2CODE_NAMESPACE {

void pool_planes(Context& cx, const Tensor& x, const Pooling& pooling, const Tensor& y) {
  if (!y.size() || !x.size() || x.pitch != 1 || y.pitch != 1) return pool(cx, x, pooling, y);
  const Extent in(x), out(y);
  const Window& w = pooling.window;
  const int64_t pitch = round_up((out.width() + 16) * w.stride[2] + (w.size[2] - 1) * w.dilation[2] + 32, 16);
  const Workspace workspace = cx.workspace(out.width() * 4, least(out.lines(), kLinesAtOnce) * pitch * 4);
  float* factors = reinterpret_cast<float*>(workspace.shared);
  for (int64_t i = 0; pooling.kind != Pooling::max && i < out.width(); ++i)
    factors[i] = pooling.kind == Pooling::sum ? 1 : 1 / static_cast<float>(pooling.taps(2, i, in.width()).counted);
  const PlanePooling job = {pooling, in, out, x.as<float>(), y.as<float>(), factors, pitch};
  const auto kernel = pooling.kind == Pooling::max ? NN2CODE_PICK(cx.cpu.isa, pool_plane_lines<true>)
                                                   : NN2CODE_PICK(cx.cpu.isa, pool_plane_lines<false>);
  const int64_t cycles = pitch * (w.size[0] * w.size[1] + w.size[2] + 4) / 16 + 20;
  cx.parallel_ranges(out.lines(), cycles, [&](int64_t begin, int64_t end, int thread) {
    kernel(job, begin, end, reinterpret_cast<float*>(workspace.own(thread)));
  });
}

}  // namespace NN2CODE_NAMESPACE
