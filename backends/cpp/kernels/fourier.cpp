#include "fourier.h"

#include <cmath>

namespace NN2CODE_NAMESPACE {
namespace {

constexpr double kPi = 3.14159265358979323846;
// A stage costs its radix for each element, so lengths with a larger prime factor go through a convolution.
constexpr int64_t kLargestRadix = 61;
// Up to this length, each lane of a vector takes a row of its own. Longer rows would not stay in a cache that way.
constexpr int64_t kLongestInLanes = 4096, kMostLanes = 16;

template <class T>
struct Root {
  T real, imaginary;
};

// What the rows of one call share.
template <class T>
struct FourierPlan {
  int64_t n, parts, bins;
  int64_t points;       // of the complex transform; a real row of even length is a complex one of half that
  int64_t length;       // of the stages: `points`, or that of the convolution
  Root<T>* roots;       // of `length`
  Root<T>* half_steps;  // of 2 * points
  T* filter;            // the convolution's, transformed: real parts, then imaginary ones

  bool is_halved() const { return points < n; }
  bool is_direct() const { return length == points; }
  Root<T> chirp(int64_t i) const { return half_steps[i * i % (2 * points)]; }
};

}  // namespace
}  // namespace NN2CODE_NAMESPACE

#define NN2CODE_KERNELS "../kernels/fourier.inl"
#include "../simd/each_isa.h"

namespace NN2CODE_NAMESPACE {
namespace {

bool has_small_factors(int64_t n) {
  for (int64_t radix = 2; radix <= kLargestRadix && n > 1; ++radix) {
    while (n % radix == 0) n /= radix;
  }
  return n == 1;
}

// Each n-th of a turn backwards. Sines are slow, so most are products of others.
template <class T>
void find_roots(int64_t n, Root<T>* roots) {
  constexpr int kSteps = sizeof(T) == 4 ? 64 : 8;
  auto exactly = [n](int64_t i) {
    const double angle = -2 * kPi * static_cast<double>(i) / static_cast<double>(n);
    return Root<double>{std::cos(angle), std::sin(angle)};
  };
  auto product = [](Root<double> a, Root<double> b) {
    return Root<double>{a.real * b.real - a.imaginary * b.imaginary, a.real * b.imaginary + a.imaginary * b.real};
  };
  Root<double> steps[kSteps] = {{1, 0}, exactly(1)};
  for (int i = 2; i < least(kSteps, n); ++i) steps[i] = product(steps[i / 2], steps[i - i / 2]);
  for (int64_t first = 0; 2 * first <= n; first += kSteps) {
    const Root<double> start = exactly(first);
    for (int64_t i = first; i < first + kSteps && 2 * i <= n; ++i) {
      const Root<double> root = product(start, steps[i - first]);
      roots[i] = {static_cast<T>(4 * i == n ? 0 : root.real), static_cast<T>(2 * i == n ? 0 : root.imaginary)};
      if (i && 2 * i < n) roots[n - i] = {roots[i].real, -roots[i].imaginary};
    }
  }
}

template <class T>
void fourier_of(Context& cx, const Tensor& x, const Tensor& y) {
  FourierPlan<T> plan = {};
  plan.n = x.dim(x.rank - 2), plan.parts = x.columns(), plan.bins = y.dim(y.rank - 2);
  plan.length = plan.points = plan.parts == 1 && plan.n % 2 == 0 ? plan.n / 2 : plan.n;
  if (!has_small_factors(plan.points)) {
    for (plan.length = 1; plan.length < 2 * plan.points;) plan.length *= 2;
  }
  const int64_t rows = x.count(0, x.rank - 2), length = plan.length, item = sizeof(Root<T>);
  const int64_t group = sizeof(T) == 4 && length <= kLongestInLanes && rows > 1 ? kMostLanes : 1;
  const Workspace workspace = cx.workspace(2 * (length + plan.points) * item, 2 * (length + 1) * group * item);
  plan.roots = reinterpret_cast<Root<T>*>(workspace.shared), plan.half_steps = plan.roots + length;
  plan.filter = reinterpret_cast<T*>(plan.half_steps + 2 * plan.points);
  find_roots(length, plan.roots);
  if (plan.is_halved() || !plan.is_direct()) find_roots(2 * plan.points, plan.half_steps);
  if (!plan.is_direct()) NN2CODE_PICK(cx.cpu.isa, find_chirp_filter<T>)(plan, reinterpret_cast<T*>(workspace.own(0)));

  const auto kernel = NN2CODE_PICK(cx.cpu.isa, transform_rows<T>);
  cx.parallel_ranges(ceil_div(rows, group), 40 * length, [&](int64_t begin, int64_t end, int thread) {
    const int64_t first = begin * group;
    kernel(plan, x.as<T>() + first * plan.n * plan.parts, least(end * group, rows) - first, group > 1,
           reinterpret_cast<T*>(workspace.own(thread)), y.as<T>() + first * plan.bins * 2);
  });
}

}  // namespace

void fourier(Context& cx, const Tensor& x, const Tensor& y) {
  if (!y.size()) return;
  x.dtype == float64 ? fourier_of<double>(cx, x, y) : fourier_of<float>(cx, x, y);
}

}  // namespace NN2CODE_NAMESPACE
