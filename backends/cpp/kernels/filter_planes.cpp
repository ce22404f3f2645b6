#include "filter_planes.h"

namespace NN2CODE_NAMESPACE {
namespace {

struct PlaneFilter {
  const float* weights;
  int64_t size[3], step[3];  // of the window, and from tap to tap in the image
};

}  // namespace
}  // namespace NN2CODE_NAMESPACE

#define NN2CODE_KERNELS "../kernels/filter_planes.inl"
#include "../simd/each_isa.h"

namespace NN2CODE_NAMESPACE {

void filter_planes(Context& cx, const Tensor& x, const Tensor& weights, const Window& w, const Tensor& y) {
  if (!y.size()) return;
  constexpr int64_t kPiece = 2048;
  const Extent in(x), out(y);
  const PlaneFilter filter = {weights.as<float>(),
                              {w.size[0], w.size[1], w.size[2]},
                              {w.dilation[0] * in.size[1] * in.width(), w.dilation[1] * in.width(), w.dilation[2]}};
  const auto kernel = NN2CODE_PICK(cx.cpu.isa, filter_line);
  const int64_t pieces = ceil_div(out.width(), kPiece), cycles = least(out.width(), kPiece) * w.taps() / 12 + 30;
  cx.parallel_ranges(out.lines() * pieces, cycles, [&](int64_t begin, int64_t end, int) {
    for (int64_t task = begin; task < end; ++task) {
      const int64_t line = task / pieces, first = task % pieces * kPiece, plane = line / out.size[1];
      const int64_t source =
          in.line(plane / out.size[0], plane % out.size[0] * w.stride[0], line % out.size[1] * w.stride[1]);
      kernel(filter, x.as<float>() + source * in.width() + first, least(out.width() - first, kPiece),
             y.as<float>() + line * out.width() + first);
    }
  });
}

}  // namespace NN2CODE_NAMESPACE
