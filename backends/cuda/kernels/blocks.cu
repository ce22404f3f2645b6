#include "blocks.h"

#include "matvec.cuh"

namespace NN2CODE_NAMESPACE {
namespace gpu {
namespace {

constexpr int kMostMatvecRows = 4;

template <int Bits>
struct BlockRows {
  static constexpr int kLength = 16, kWords = kLength * Bits / 32;
  struct Piece {
    Pack<unsigned, kWords> codes;
    float scale, zero;
  };

  const unsigned* codes;
  const void *scales, *zeros;
  DType scale_type, zero_type;
  int blocks, pieces_a_block, zero_stride, unused;

  explicit BlockRows(const Blocks& w)
      : codes(w.codes.as<unsigned>()),
        scales(w.scales.data),
        zeros(w.zeros.data),
        scale_type(w.scales.dtype),
        zero_type(w.zeros.dtype),
        blocks(int(w.codes.dim(1))),
        pieces_a_block(int(w.codes.dim(2) / 4 / kWords)),
        zero_stride(w.zeros.rank > 0),
        unused(0) {}

  __device__ Piece fetch(int row, int piece) const {
    const int64_t first = int64_t{row} * blocks, block = first + unsigned(piece) / pieces_a_block,
                  at = block * zero_stride;
    return {load<kWords>(codes + (first * pieces_a_block + piece) * kWords), read(scales, scale_type, block),
            zero_type == uint8 ? static_cast<const uint8_t*>(zeros)[at] : read(zeros, zero_type, at)};
  }

  // A code in the top of a float's fraction makes 1 + code / 2^Bits, with no conversion.
  __device__ static float above_one(const Piece& piece, int k) {
    const int shift = 23 - Bits - k * Bits % 32;
    const unsigned word = piece.codes[k * Bits / 32], moved = shift >= 0 ? word << shift : word >> -shift;
    return same_bits<float>((moved & ((1u << Bits) - 1) << (23 - Bits)) | 0x3f800000u);
  }

  __device__ float dot(const Piece& piece, const float (&x)[kLength]) const {
    float sum = 0, total = 0;
#pragma unroll
    for (int k = 0; k < kLength; ++k) sum += above_one(piece, k) * x[k], total += x[k];
    return ((sum - total) * (1 << Bits) - piece.zero * total) * piece.scale;
  }
};

template <int Bits>
__global__ void widen_kernel(unsigned count, const __grid_constant__ BlockRows<Bits> weights, unsigned pieces, void* y,
                             DType dtype) {
  await_inputs();
  if (thread_index() >= count) return;
  const auto piece = weights.fetch(thread_index() / pieces, thread_index() % pieces);
  float values[BlockRows<Bits>::kLength];
#pragma unroll
  for (int k = 0; k < BlockRows<Bits>::kLength; ++k)
    values[k] = ((weights.above_one(piece, k) - 1) * (1 << Bits) - piece.zero) * piece.scale;
  write_floats(y, dtype, int64_t{thread_index()} * BlockRows<Bits>::kLength, values);
}

template <int Bits>
void multiply(Context& cx, const Tensor& x, const BlockRows<Bits>& weights, const Epilogue& e, const Tensor& y) {
  if (x.rows() <= kMostMatvecRows && launch_matvec(x, weights, e, y)) return;
  const int64_t pieces = ceil_div(x.columns(), weights.kLength);
  Tensor wide(nullptr, x.dtype, {y.columns(), pieces * weights.kLength});
  wide.data = device().scratch(Device::other_operand, wide.bytes());
  launch_each(widen_kernel<Bits>, y.columns() * pieces, weights, unsigned(pieces), wide.data, wide.dtype);
  matmul(cx, x, {Strided(wide.columns(0, x.columns())).transposed({1, 0}), wide.dtype}, e, y);
}

}  // namespace

void block_matmul(Context& cx, const Tensor& x, const Blocks& weights, const Epilogue& e, const Tensor& y) {
  if (!y.size()) return;
  weights.bits == 4 ? multiply(cx, x, BlockRows<4>(weights), e, y) : multiply(cx, x, BlockRows<8>(weights), e, y);
}

}  // namespace gpu
}  // namespace NN2CODE_NAMESPACE
