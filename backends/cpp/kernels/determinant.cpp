#include "determinant.h"

namespace NN2CODE_NAMESPACE {
namespace {

// Rows are filled up to whole runs, which compilers turn into vectors.
constexpr int kDeterminantRun = 8;

}  // namespace
}  // namespace NN2CODE_NAMESPACE

#define NN2CODE_KERNELS "../kernels/determinant.inl"
#include "../simd/each_isa.h"

namespace NN2CODE_NAMESPACE {

void determinant(Context& cx, const Tensor& x, const Tensor& y) {
  const int64_t order = x.columns(), pitch = round_up(order, kDeterminantRun);
  const Workspace workspace = cx.workspace(0, order * pitch * 8);
  cx.parallel_ranges(y.size(), order * order * (order / 8 + 4) + 10, [&](int64_t begin, int64_t end, int thread) {
    double* room = reinterpret_cast<double*>(workspace.own(thread));
    const int64_t first = begin * order * order;
    if (x.dtype == float64) {
      NN2CODE_PICK(cx.cpu.isa, find_determinants<double>)(x.as<double>() + first, order, end - begin, room,
                                                          y.as<double>() + begin);
    } else {
      NN2CODE_PICK(cx.cpu.isa, find_determinants<float>)(x.as<float>() + first, order, end - begin, room,
                                                         y.as<float>() + begin);
    }
  });
}

}  // namespace NN2CODE_NAMESPACE
