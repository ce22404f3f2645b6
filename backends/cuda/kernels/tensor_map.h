// Describes tensors to Hopper's copy engine. It lays tiles out in rows of 64 elements of 16 bits, swizzled as the
// tensor cores read them, with zeros where a tile leaves its tensor.
#pragma once

#include "windows.h"

namespace NN2CODE_NAMESPACE {
namespace gpu {

constexpr int kTileWidth = 64;

struct alignas(64) TensorMap {
  uint64_t words[16];
};

struct MappedAxis {
  int64_t size, stride;
  int tile;
};

// Whether the kernels were compiled for sm_90a, and the GPU runs that code.
bool has_hopper_kernels();

// Rows of `width` neighbouring elements. The further axes start with the one that changes fastest in a tile.
TensorMap map_tiles(const void* data, int64_t width, std::initializer_list<MappedAxis> axes);

// For tiles of what one tap of a flat convolution sees, for `pixels` neighbouring results.
bool can_map_windows(const ConvProblem& p);
// With a `pixel_stride` under the number of channels, the pixels overlap, and only whole ones are in `p.in`.
TensorMap map_windows(const ConvProblem& p, int pixels, int64_t pixel_stride);

}  // namespace gpu
}  // namespace NN2CODE_NAMESPACE
