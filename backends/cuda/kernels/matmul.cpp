#include "matmul.h"

#include <optional>

#include "cublas_plan.h"
#include "hopper_conv.h"
#include "matvec.h"
#include "small_product.h"
#include "tensor_core_conv.h"
#include "transfers.h"

namespace NN2CODE_NAMESPACE {
namespace gpu {
namespace {

// The one stride with which an operand's axes `first` up to `end` are walked as those of `y` are, if there is one.
std::optional<int64_t> merged_stride(const Operand& x, const Tensor& y, int first, int end) {
  std::optional<int64_t> stride;
  for (int axis = end - 1; axis >= first; --axis) {
    if (y.dim(axis) == 1) continue;
    const int64_t own = x.sizes[axis] == 1 ? 0 : x.strides[axis];
    if (stride && own != *stride * y.count(axis + 1, end)) return std::nullopt;
    if (!stride) stride = own;
  }
  return stride.value_or(0);
}

// The operand as cuBLAS takes it, which may need a copy. Its first `batch_axes` are those of `y`, and the others, but
// for the last, make its rows.
Matrices matrices(const Operand& x, DType dtype, const Tensor& y, int batch_axes, Device::Scratch scratch) {
  int64_t shape[kMaxRank];
  for (int axis = 0; axis < x.rank; ++axis) shape[axis] = axis < batch_axes ? y.dim(axis) : x.sizes[axis];
  Tensor dense(nullptr, dtype, shape, x.rank);
  const int last = x.rank - 1;
  const int64_t rows = dense.count(batch_axes, last), columns = dense.columns();
  const auto batch = merged_stride(x, dense, 0, batch_axes), down = merged_stride(x, dense, batch_axes, last);
  if (x.dtype == dtype && batch && *batch >= 0 && down) {
    if ((x.strides[last] == 1 || columns == 1) && (rows == 1 || *down >= columns))
      return {x.data, rows == 1 ? columns : *down, *batch, false};
    if ((*down == 1 || rows == 1) && x.strides[last] >= rows) return {x.data, x.strides[last], *batch, true};
  }
  dense.data = device().scratch(scratch, dense.bytes());
  copy({x.broadcast(dense), x.dtype}, dense);
  return {dense.data, columns, rows * columns, false};
}

// A product with dense rows on both sides is a pointwise convolution.
ConvProblem as_conv(const Product& p) {
  return {Tensor(p.a.data, p.dtype, {1, p.rows, p.depth}), Tensor(p.b.data, p.dtype, {}), Window({1}), 1,
          Tensor(p.y, p.y_dtype, {1, p.rows, p.columns})};
}

template <auto* ConvMethods>
std::vector<Method<Product>> own_methods(const Product& p, const Epilogue& e, const std::string& recipe) {
  const bool is_dense = !p.a.is_transposed && p.b.is_transposed && p.a.leading == p.depth && p.b.leading == p.depth;
  std::vector<Method<Product>> methods;
  if (p.batches > 1 || !is_dense || p.rows > INT32_MAX) return methods;
  for (const Method<ConvProblem>& method : ConvMethods(as_conv(p), e, recipe))
    methods.push_back({[=](const Product& q, const Epilogue& f) { method.run(as_conv(q), f); }, method.recipe});
  return methods;
}

void refuse(const Product&, const Epilogue&) { fail("cuBLASLt has no kernel for a matrix product of this model"); }

void multiply(const Operand& a, const Operand& b, DType dtype, const Epilogue& e, const Tensor& y) {
  const int batch_axes = b.rank - 2;
  const int64_t depth = a.sizes[a.rank - 1], batches = y.count(0, batch_axes);
  if (!depth) {
    Operand zeros(Tensor(device().counters(), y.dtype, {y.size()}));
    zeros.strides[0] = 0;
    copy(zeros, y.view({y.size()}));
    return apply_epilogue(y, e, y);
  }
  const Product p = {matrices(a, dtype, y, batch_axes, Device::operand),
                     matrices(b, dtype, y, batch_axes, Device::other_operand),
                     y.data,
                     dtype,
                     y.dtype,
                     batches,
                     y.rows() / batches,
                     depth,
                     y.columns()};
  Key key = {kMatmulChoice, cublas_version(), dtype, y.dtype, batches, p.rows, depth, p.columns, alignment_of(p.y)};
  for (const Matrices& m : {p.a, p.b})
    key.insert(key.end(), {alignment_of(m.data), m.leading, m.batch_stride, m.is_transposed});
  run_fastest<Product>(key,
                       {{'t', own_methods<tensor_core_methods>},
                        {'h', own_methods<hopper_methods>},
                        {'s', small_product_methods},
                        {'b', cublas_methods}},
                       refuse, p, e);
}

}  // namespace

void linear(Context&, const Tensor& x, const Tensor& weights, const Epilogue& e, const Tensor& y) {
  if (!y.size() || try_matvec(x, weights, e, y)) return;
  multiply(x, {Strided(weights).transposed({1, 0}), weights.dtype}, weights.dtype, e, y);
}

void matmul(Context&, const Operand& a, const Operand& b, const Epilogue& e, const Tensor& y) {
  if (y.size()) multiply(a, b, a.dtype == b.dtype ? a.dtype : float32, e, y);
}

}  // namespace gpu
}  // namespace NN2CODE_NAMESPACE
