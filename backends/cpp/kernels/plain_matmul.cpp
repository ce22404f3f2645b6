#include "plain_matmul.h"

#define NN2CODE_KERNELS "../kernels/plain_matmul.inl"
#include "../simd/each_isa.h"

namespace NN2CODE_NAMESPACE {
namespace {

template <class T>
void multiply(Context& cx, const Tensor& a, const Tensor& b, const Tensor& y) {
  constexpr int64_t kRowsAtOnce = 48;
  const auto kernel = NN2CODE_PICK(cx.cpu.isa, multiply_plainly<T>);
  const Strided left(a), right(b), grid(y);
  const int64_t rows = a.dim(a.rank - 2), depth = a.columns(), columns = y.columns(),
                blocks = ceil_div(rows, kRowsAtOnce);
  const int64_t cycles = least(rows, kRowsAtOnce) * depth * columns / 4 + 20;
  cx.parallel_ranges(y.rows() / rows * blocks, cycles, [&](int64_t begin, int64_t end, int) {
    for (int64_t task = begin; task < end; ++task) {
      const int64_t batch = task / blocks, row = task % blocks * kRowsAtOnce;
      kernel(a.as<T>() + left.offset(batch, a.rank - 2, grid) + row * depth,
             b.as<T>() + right.offset(batch, b.rank - 2, grid), least(rows - row, kRowsAtOnce), depth, columns,
             y.as<T>() + (batch * rows + row) * columns);
    }
  });
}

}  // namespace

void plain_matmul(Context& cx, const Tensor& a, const Tensor& b, const Tensor& y) {
  if (!y.size()) return;
  if (y.dtype == float64) return multiply<double>(cx, a, b, y);
  const int64_t bytes = size_of(y.dtype);
  (bytes == 8   ? multiply<uint64_t>
   : bytes == 4 ? multiply<uint32_t>
   : bytes == 2 ? multiply<uint16_t>
                : multiply<uint8_t>)(cx, a, b, y);
}

}  // namespace NN2CODE_NAMESPACE
