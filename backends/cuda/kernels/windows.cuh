// Where a thread of a windowed kernel works.
#pragma once

#include "epilogue.cuh"
#include "windows.h"

namespace NN2CODE_NAMESPACE {
namespace gpu {

// Which output a thread computes: N channels from `channel` on.
struct Place {
  int channel, at[3], image;

  __device__ Place(const ConvProblem& p, unsigned index, int channels_at_once) {
    const unsigned packs = p.outputs / channels_at_once;
    channel = index % packs * channels_at_once, index /= packs;
    at[2] = index % p.out[2], index /= p.out[2];
    at[1] = index % p.out[1], index /= p.out[1];
    at[0] = index % p.out[0], image = index / p.out[0];
  }
  __device__ int source(const ConvProblem& p, int axis, int tap) const {
    return at[axis] * p.stride[axis] - p.before[axis] + tap * p.dilation[axis];
  }
  __device__ int64_t result(const ConvProblem& p) const {
    return (((int64_t{image} * p.out[0] + at[0]) * p.out[1] + at[1]) * p.out[2] + at[2]) * p.outputs + channel;
  }

  // Calls `visit(tap, first element of the pixel)` for the taps inside the image.
  template <class Visit>
  __device__ void each_tap(const ConvProblem& p, Visit visit) const {
    for (int i = 0, tap = 0; i < p.size[0]; ++i) {
      for (int j = 0; j < p.size[1]; ++j) {
        for (int k = 0; k < p.size[2]; ++k, ++tap) {
          const unsigned z = source(p, 0, i), y = source(p, 1, j), x = source(p, 2, k);
          if (z >= p.in[0] || y >= p.in[1] || x >= p.in[2]) continue;
          visit(tap, (((int64_t{image} * p.in[0] + z) * p.in[1] + y) * p.in[2] + x) * p.channels);
        }
      }
    }
  }
};

}  // namespace gpu
}  // namespace NN2CODE_NAMESPACE
