#include "overlap_add.h"

#define NN2CODE_KERNELS "../kernels/overlap_add.inl"
#include "../simd/each_isa.h"

namespace NN2CODE_NAMESPACE {

void overlap_add(Context& cx, const Tensor& x, const Window& w, Sizes counts, const Tensor& y) {
  if (!y.size()) return;
  int64_t blocks[3] = {1, 1, 1}, image[3] = {1, 1, 1};
  Window(w).set(blocks, counts);
  for (int axis = 1; axis < y.rank; ++axis) image[axis + 3 - y.rank] = y.dim(axis);
  const auto kernel = NN2CODE_PICK(cx.cpu.isa, add_lines);
  const int64_t pixels = y.count(1, y.rank);
  cx.parallel_ranges(y.dim(0), x.count(1, 3) / 2 + pixels / 8, [&](int64_t begin, int64_t end, int) {
    // So many planes at a time stay in the first cache, and repay finding a tap's blocks.
    for (int64_t group = most(4096 / pixels, 1), top = begin; top < end; top += group) {
      const int64_t planes = least(end - top, group);
      std::memset(y.as<float>() + top * pixels, 0, static_cast<size_t>(planes * pixels) * sizeof(float));
      for (int64_t tap = 0; tap < w.taps(); ++tap) {
        int64_t from = (top * w.taps() + tap) * x.dim(2), to = top * pixels, inside[3];
        for (int64_t axis = 2, rest = tap, from_step = 1, to_step = 1; axis >= 0; rest /= w.size[axis--]) {
          const int64_t start = rest % w.size[axis] * w.dilation[axis] - w.before[axis], stride = w.stride[axis];
          const int64_t first = start < 0 ? ceil_div(-start, stride) : 0;
          const bool ends_inside = start + (blocks[axis] - 1) * stride < image[axis];
          inside[axis] = (ends_inside ? blocks[axis] : ceil_div(image[axis] - start, stride)) - first;
          from += first * from_step, to += (start + first * stride) * to_step;
          from_step *= blocks[axis], to_step *= image[axis];
        }
        for (int64_t i = 0; inside[1] > 0 && inside[2] > 0 && i < planes; ++i) {
          for (int64_t z = 0; z < inside[0]; ++z) {
            kernel(x.as<float>() + from + i * x.count(1, 3) + z * blocks[1] * blocks[2], blocks[2], inside[1],
                   inside[2], y.as<float>() + to + i * pixels + z * w.stride[0] * image[1] * image[2],
                   w.stride[1] * image[2], w.stride[2]);
          }
        }
      }
    }
  });
}

}  // namespace NN2CODE_NAMESPACE
