#include "quantised.h"

#define NN2CODE_KERNELS "../kernels/quantised.inl"
#include "../simd/each_isa.h"

namespace NN2CODE_NAMESPACE {
namespace {

constexpr int64_t kRun = 1024;

int32_t byte_at(const Tensor& x, int64_t i) { return x.dtype == int8 ? x.as<int8_t>()[i] : x.as<uint8_t>()[i]; }

// Calls `work(first, count)` on parts of `size` elements, with `cycles` for every 16 of them.
template <class Work>
void each_part(Context& cx, int64_t size, int64_t cycles, Work work) {
  cx.parallel_ranges(ceil_div(size, 64), 4 * cycles,
                     [&](int64_t begin, int64_t end, int) { work(64 * begin, least(64 * end, size) - 64 * begin); });
}

// An operand in the order of the result's elements. Where it broadcasts, its runs are copied or filled in.
class Operand {
 public:
  Operand(const Tensor& x, const Tensor& y) : x_(Strided(x).broadcast(y)), grid_(y), is_whole_(x.size() == y.size()) {
    // Its trailing axes either lie in order or all repeat; `run_` counts their elements.
    repeats_ = x.size() == 1;
    for (axes_ = y.rank; axes_ > 0; --axes_) {
      const int64_t size = y.dim(axes_ - 1);
      if (size == 1) continue;
      if (run_ == 1) repeats_ = x.dim(axes_ - 1) == 1;
      if (repeats_ != (x.dim(axes_ - 1) == 1)) break;
      run_ *= size;
    }
    for (int axis = axes_; axis > 0 && x.dim(axis - 1) == 1; --axis) same_runs_ *= y.dim(axis - 1);
  }

  const void* read(int64_t first, int64_t count, char* buffer) const {
    if (is_whole_) return x_.data + first;
    for (int64_t done = 0; done < count;) {
      const int64_t index = (first + done) / run_, skipped = first + done - index * run_;
      const char* from = x_.data + x_.offset(index, axes_, grid_);
      int64_t some = least(run_ - skipped, count - done);
      if (repeats_) {
        std::memset(buffer + done, *from, static_cast<size_t>(some));
      } else {
        std::memcpy(buffer + done, from + skipped, static_cast<size_t>(some));
      }
      // Runs that are the same again are copied from the buffer, twice as many each time.
      for (const int64_t all = skipped ? 0 : least((same_runs_ - index % same_runs_) * run_, count - done);
           some < all;) {
        const int64_t more = least(some, all - some);
        std::memcpy(buffer + done + some, buffer + done, static_cast<size_t>(more));
        some += more;
      }
      done += some;
    }
    return buffer;
  }

 private:
  Strided x_, grid_;
  bool is_whole_, repeats_;
  int axes_;
  int64_t run_ = 1, same_runs_ = 1;
};

}  // namespace

void quantize(Context& cx, const Tensor& x, const Tensor& scale, const Tensor& zero, bool ties_to_even, int32_t low,
              int32_t high, const Tensor& y) {
  auto run = [&](int64_t first, int64_t count, int64_t row) {
    const Bounds bounds = {byte_at(zero, zero.size() > 1 ? row : 0), low, high};
    NN2CODE_PICK(cx.cpu.isa, quantize_run)(x.as<float>() + first, count, scale.as<float>()[scale.size() > 1 ? row : 0],
                                           ties_to_even, bounds, y.dtype == int8, y.as<uint8_t>() + first);
  };
  if (scale.size() == 1 && zero.size() == 1)
    return each_part(cx, y.size(), 12, [&](int64_t first, int64_t count) { run(first, count, 0); });
  cx.parallel_ranges(y.rows(), y.columns() + 20, [&](int64_t begin, int64_t end, int) {
    for (int64_t row = begin; row < end; ++row) run(row * y.columns(), y.columns(), row);
  });
}

void dequantize(Context& cx, const Tensor& x, const Tensor& scale, const Tensor& zero, const Tensor& y) {
  const auto run = NN2CODE_PICK(cx.cpu.isa, kDequantizeRuns)[x.dtype == int8];
  each_part(cx, y.size(), 4, [&](int64_t first, int64_t count) {
    run(x.as<char>() + first, count, *scale.as<float>(), byte_at(zero, 0), y.as<float>() + first);
  });
}

void interleave_colours(Context& cx, const Tensor& x, const Tensor& y) {
  const int64_t pixels = x.count(2, x.rank);
  for (int64_t image = 0; image < x.dim(0); ++image) {
    const uint8_t* planes = x.as<uint8_t>() + 3 * image * pixels;
    each_part(cx, pixels, 4, [&](int64_t first, int64_t count) {
      NN2CODE_PICK(cx.cpu.isa, interleave_run)(planes + first, pixels, count,
                                               y.as<uint8_t>() + 3 * (image * pixels + first));
    });
  }
}

void look_up_bytes(Context& cx, const Tensor& x, const uint8_t* table, const Tensor& y) {
  const auto run = NN2CODE_PICK(cx.cpu.isa, look_up_rows);
  const uint8_t* from = x.as<uint8_t>();
  const int64_t columns = y.columns();
  if (x.pitch == columns && y.pitch == columns) {
    return each_part(cx, y.size(), 6, [&](int64_t first, int64_t count) {
      run(from + first, 0, 1, count, table, y.as<uint8_t>() + first, 0);
    });
  }
  cx.parallel_ranges(y.rows(), columns * 6 / 16 + 4, [&](int64_t begin, int64_t end, int) {
    run(from + begin * x.pitch, x.pitch, end - begin, columns, table, y.as<uint8_t>() + begin * y.pitch, y.pitch);
  });
}

void quantised_binary(Context& cx, const Tensor& a, const Tensor& b, const Arithmetic& arithmetic, const Tensor& y) {
  const auto run = NN2CODE_PICK(cx.cpu.isa, kBinaryRuns)[y.dtype == int8];
  const Operand left(a, y), right(b, y);
  each_part(cx, y.size(), arithmetic.kind == Arithmetic::linear ? 8 : 20, [&](int64_t first, int64_t count) {
    alignas(kCacheLine) char buffers[2][kRun];
    for (const int64_t end = first + count; first < end; first += kRun) {
      const int64_t some = least(kRun, end - first);
      run(arithmetic, left.read(first, some, buffers[0]), right.read(first, some, buffers[1]), some,
          y.as<uint8_t>() + first);
    }
  });
}

void arg_max_bytes(Context& cx, const Tensor& x, const Tensor& y) {
  const auto run = NN2CODE_PICK(cx.cpu.isa, kArgMaxRows)[x.dtype == int8];
  const int64_t length = x.columns();
  cx.parallel_ranges(x.rows(), length / 8 + 6, [&](int64_t begin, int64_t end, int) {
    run(x.as<char>() + begin * length, end - begin, length, x.as<char>() + x.size(), y.as<int64_t>() + begin);
  });
}

}  // namespace NN2CODE_NAMESPACE
