#include "matvec.h"

#include "matvec.cuh"

namespace NN2CODE_NAMESPACE {
namespace gpu {
namespace {

template <class T>
struct FloatRows {
  static constexpr int kLength = 16 / sizeof(T);
  using Piece = uint4;

  const void* data;
  int64_t pieces;

  __device__ Piece fetch(int row, int piece) const {
    return load_streaming(static_cast<const uint4*>(data) + row * pieces + piece);
  }
  __device__ float dot(const Piece& piece, const float (&x)[kLength]) const {
    const auto weights = same_bits<Pack<T, kLength>>(piece);
    float sum = 0;
#pragma unroll
    for (int k = 0; k < kLength; ++k) sum += widened(weights[k]) * x[k];
    return sum;
  }
};

}  // namespace

bool try_matvec(const Tensor& x, const Tensor& weights, const Epilogue& e, const Tensor& y) {
  if (x.rows() > 2) return false;
  const int64_t pieces = x.columns() * size_of(weights.dtype) / 16;
  if (weights.dtype == float32) return launch_matvec(x, FloatRows<float>{weights.data, pieces}, e, y);
  if (weights.dtype == float16) return launch_matvec(x, FloatRows<Float16>{weights.data, pieces}, e, y);
  return launch_matvec(x, FloatRows<BFloat16>{weights.data, pieces}, e, y);
}

}  // namespace gpu
}  // namespace NN2CODE_NAMESPACE
