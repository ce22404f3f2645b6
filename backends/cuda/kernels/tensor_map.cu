#include "tensor_map.h"

#include <cuda.h>

namespace NN2CODE_NAMESPACE {
namespace gpu {
namespace {

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
constexpr int kMarkerThreads = 64;
#else
constexpr int kMarkerThreads = 32;
#endif

// Never runs. Its bound shows which code the driver chose.
__global__ void __launch_bounds__(kMarkerThreads) marker_kernel() {}

// So that a program need not link the driver, and starts without it.
template <class Function>
Function* from_driver(const char* name) {
  void* function = nullptr;
#if CUDART_VERSION >= 12050
  check(cudaGetDriverEntryPointByVersion(name, &function, 12000, cudaEnableDefault), "describing a tensor");
#else
  check(cudaGetDriverEntryPoint(name, &function, cudaEnableDefault), "describing a tensor");
#endif
  if (!function) fail("NVIDIA's driver lacks %s", name);
  return reinterpret_cast<Function*>(function);
}

TensorMap finished(CUresult status, const CUtensorMap& map) {
  if (status != CUDA_SUCCESS) fail("CUDA failed while describing a tensor: error %d", static_cast<int>(status));
  TensorMap result;
  static_assert(sizeof result == sizeof map);
  return std::memcpy(&result, &map, sizeof map), result;
}

// How far past the input's last position the last window may start.
int last_corner(const ConvProblem& p, int axis) {
  return (p.out[axis] - 1) * p.stride[axis] - p.before[axis] - (p.in[axis] - 1);
}

}  // namespace

bool has_hopper_kernels() {
  if (device().architecture != 90) return false;
  struct Answer : Kept {
    cudaFuncAttributes marker;
    Answer() {
      check(cudaFuncGetAttributes(&marker, reinterpret_cast<const void*>(marker_kernel)), "loading a kernel");
    }
  };
  const Answer& answer = device().kept<Answer>({kHopperMarker}, [] { return std::make_unique<Answer>(); });
  return answer.marker.maxThreadsPerBlock == 64;
}

TensorMap map_tiles(const void* data, int64_t width, std::initializer_list<MappedAxis> axes) {
  static const auto encode = from_driver<decltype(cuTensorMapEncodeTiled)>("cuTensorMapEncodeTiled");
  cuuint64_t sizes[5] = {cuuint64_t(width)}, strides[4] = {};
  cuuint32_t tile[5] = {kTileWidth}, steps[5] = {1, 1, 1, 1, 1}, rank = 1;
  for (const MappedAxis& axis : axes)
    strides[rank - 1] = axis.size > 1 ? axis.stride * 2 : 16, sizes[rank] = axis.size, tile[rank++] = axis.tile;
  CUtensorMap map = {};
  return finished(encode(&map, CU_TENSOR_MAP_DATA_TYPE_UINT16, rank, const_cast<void*>(data), sizes, strides, tile,
                         steps, CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
                         CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
                  map);
}

bool can_map_windows(const ConvProblem& p) {
  constexpr int kFarthest = 127, kLongestStride = 8;
  constexpr int64_t kFewestInputs = 1 << 16;  // some drivers describe smaller tensors wrongly
  for (const int axis : {1, 2}) {
    const int reach = (p.size[axis] - 1) * p.dilation[axis];
    if (most(most(std::abs(p.before[axis]), std::abs(last_corner(p, axis))), reach) > kFarthest) return false;
    if (p.stride[axis] > kLongestStride) return false;
  }
  return p.is_flat() && p.inputs() >= kFewestInputs;
}

TensorMap map_windows(const ConvProblem& p, int pixels, int64_t pixel_stride) {
  static const auto encode = from_driver<decltype(cuTensorMapEncodeIm2col)>("cuTensorMapEncodeIm2col");
  const cuuint64_t sizes[] = {cuuint64_t(p.channels), cuuint64_t(p.in[2]), cuuint64_t(p.in[1]), cuuint64_t(p.batch)};
  const cuuint64_t row_bytes = 2 * ((sizes[1] - 1) * pixel_stride + sizes[0]);
  const cuuint64_t strides[] = {cuuint64_t(2 * pixel_stride), row_bytes, row_bytes * sizes[2]};
  const cuuint32_t steps[] = {1, cuuint32_t(p.stride[2]), cuuint32_t(p.stride[1]), 1};
  const int first[] = {-p.before[2], -p.before[1]}, last[] = {last_corner(p, 2), last_corner(p, 1)};
  CUtensorMap map = {};
  return finished(encode(&map, CU_TENSOR_MAP_DATA_TYPE_UINT16, 4, const_cast<void*>(p.x), sizes, strides, first, last,
                         kTileWidth, pixels, steps, CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
                         CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
                  map);
}

}  // namespace gpu
}  // namespace NN2CODE_NAMESPACE
