#include "blocks.h"

#include "divisor.cuh"
#include "matvec.cuh"

namespace NN2CODE_NAMESPACE {
namespace gpu {
namespace {

constexpr int kMostMatvecRows = 4;

// One number for each block, of any type. It is fetched as the word that holds it, so that no load waits for another.
struct PerBlock {
  const unsigned* words;
  DType dtype;
  int bytes;  // 0 if all blocks share one

  explicit PerBlock(const Tensor& x)
      : words(x.as<unsigned>()), dtype(x.dtype), bytes(x.rank ? int(size_of(x.dtype)) : 0) {}

  __device__ unsigned fetch(int64_t block) const {
    return words[block * bytes / 4] >> (unsigned(block) * bytes % 4 * 8);
  }
  __device__ float widen(unsigned bits) const {
    const float half = dtype == float16 ? same_bits<Float16>(uint16_t(bits)).widen() : same_bits<float>(bits << 16);
    return dtype == uint8 ? float(bits & 255) : dtype == float32 ? same_bits<float>(bits) : half;
  }
};

template <int Bits, int Length>
struct BlockRows {
  static constexpr int kLength = Length, kWords = kLength * Bits / 32;
  struct Piece {
    Pack<unsigned, kWords> codes;
    unsigned scale, zero;
  };

  const unsigned* codes;
  PerBlock scales, zeros;
  int blocks;
  Divisor pieces_a_block;

  explicit BlockRows(const Blocks& w)
      : codes(w.codes.as<unsigned>()),
        scales(w.scales),
        zeros(w.zeros),
        blocks(int(w.codes.dim(1))),
        pieces_a_block(w.codes.dim(2) / 4 / kWords) {}

  __device__ Piece fetch(int row, int piece) const {
    const int64_t first = int64_t{row} * blocks, block = first + pieces_a_block.quotient(piece);
    return {load<kWords>(codes + (first * pieces_a_block.value + piece) * kWords), scales.fetch(block),
            zeros.fetch(block)};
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
    return ((sum - total) * (1 << Bits) - zeros.widen(piece.zero) * total) * scales.widen(piece.scale);
  }

  __device__ float weight(const Piece& piece, int k) const {
    return ((above_one(piece, k) - 1) * (1 << Bits) - zeros.widen(piece.zero)) * scales.widen(piece.scale);
  }
};

template <class Weights>
__global__ void widen_kernel(unsigned count, const __grid_constant__ Weights weights, unsigned pieces, void* y,
                             DType dtype) {
  await_inputs();
  if (thread_index() >= count) return;
  const auto piece = weights.fetch(thread_index() / pieces, thread_index() % pieces);
  float values[Weights::kLength];
#pragma unroll
  for (int k = 0; k < Weights::kLength; ++k) values[k] = weights.weight(piece, k);
  write_floats(y, dtype, int64_t{thread_index()} * Weights::kLength, values);
}

template <class Weights>
void multiply(Context& cx, const Tensor& x, const Weights& weights, const Epilogue& e, const Tensor& y) {
  if (x.rows() <= kMostMatvecRows && launch_matvec(x, weights, e, y)) return;
  const int64_t pieces = ceil_div(x.columns(), weights.kLength);
  Tensor wide(nullptr, x.dtype, {y.columns(), pieces * weights.kLength});
  wide.data = device().scratch(Device::other_operand, wide.bytes());
  launch_each(widen_kernel<Weights>, y.columns() * pieces, weights, unsigned(pieces), wide.data, wide.dtype);
  matmul(cx, x, {Strided(wide.columns(0, x.columns())).transposed({1, 0}), wide.dtype}, e, y);
}

}  // namespace

void block_matmul(Context& cx, const Tensor& x, const Blocks& weights, const Epilogue& e, const Tensor& y) {
  if (!y.size()) return;
  if (weights.bits == 8) return multiply(cx, x, BlockRows<8, 16>(weights), e, y);
  const bool fills_sixteen_bytes = weights.codes.dim(2) % 16 == 0 && x.columns() % 32 == 0;
  fills_sixteen_bytes ? multiply(cx, x, BlockRows<4, 32>(weights), e, y)
                      : multiply(cx, x, BlockRows<4, 16>(weights), e, y);
}

}  // namespace gpu
}  // namespace NN2CODE_NAMESPACE
