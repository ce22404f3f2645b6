// The sizes of a windowed layer, as the GPU's kernels take them.
#pragma once

#include "../kernels/window.h"
#include "epilogue.h"

namespace NN2CODE_NAMESPACE {
namespace gpu {

// Always three axes, as in `Window`.
struct ConvProblem {
  const void *x, *weights;
  void* y;
  DType x_dtype, weights_dtype, y_dtype;
  int batch, channels, outputs, groups;
  int in[3], out[3], size[3], stride[3], dilation[3], before[3];
  int unused = 0;  // the tape compares arguments byte for byte

  ConvProblem(const Tensor& from, const Tensor& filter, const Window& window, int64_t group_count, const Tensor& to)
      : x(from.data),
        weights(filter.data),
        y(to.data),
        x_dtype(from.dtype),
        weights_dtype(filter.dtype),
        y_dtype(to.dtype),
        batch(int(from.dim(0))),
        channels(int(from.columns())),
        outputs(int(to.columns())),
        groups(int(group_count)) {
    for (int axis = 0; axis < 3; ++axis) {
      in[axis] = int(Extent(from).size[axis]), out[axis] = int(Extent(to).size[axis]);
      size[axis] = int(window.size[axis]), stride[axis] = int(window.stride[axis]);
      dilation[axis] = int(window.dilation[axis]), before[axis] = int(window.before[axis]);
    }
  }

  int64_t pixels() const { return int64_t{batch} * out[0] * out[1] * out[2]; }
  int64_t inputs() const { return int64_t{batch} * in[0] * in[1] * in[2] * channels; }
  bool is_flat() const { return in[0] == 1 && out[0] == 1 && size[0] == 1 && !before[0]; }
  bool is_pointwise() const {
    auto is_kept = [&](int i) { return size[i] == 1 && stride[i] == 1 && in[i] == out[i] && !before[i]; };
    return is_kept(0) && is_kept(1) && is_kept(2);
  }

  Key key(KeptKind kind) const {
    Key key = {kind,
               x_dtype,
               weights_dtype,
               y_dtype,
               batch,
               channels,
               outputs,
               groups,
               alignment_of(x),
               alignment_of(y),
               alignment_of(weights)};
    for (const int* sizes : {in, out, size, stride, dilation, before}) key.insert(key.end(), sizes, sizes + 3);
    return key;
  }
};

}  // namespace gpu
}  // namespace NN2CODE_NAMESPACE
