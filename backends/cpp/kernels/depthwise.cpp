#include "depthwise.h"

#include <algorithm>

namespace NN2CODE_NAMESPACE {

struct Depthwise::Strip {
  const float* const* inputs;  // [rows][columns]; padding points at zeros
  int64_t rows, pixels, channels;
  int64_t repeats, step;  // further strips, whose inputs lie this far on
  const float *weights, *bias, *residual;
  float* out;
  int64_t residual_pitch, out_pitch;
  float low, high;
};

}  // namespace NN2CODE_NAMESPACE

#define NN2CODE_KERNELS "../kernels/depthwise.inl"
#include "../simd/each_isa.h"

namespace NN2CODE_NAMESPACE {
namespace {

constexpr int64_t kMostPointersATap = 8;

}  // namespace

Depthwise::Depthwise(Isa isa, const Tensor& x, const Packed& weights, const Window& window, const Epilogue& epilogue,
                     const Tensor& y)
    : isa_(isa), weights_(weights), window_(window), epilogue_(epilogue), in_(x), out_(y), channels_(y.columns()) {
  const int64_t width = window.size[2], stride = window.stride[2];
  const bool slides = isa != Isa::portable && window.dilation[2] == 1 &&
                      (((width == 3 || width == 5) && stride <= 2) || (width == 7 && stride == 1));
  width_ = slides ? width : 1;
  pixels_ = round_up(out_.width(), 7) < round_up(out_.width(), 8) ? 7 : 8;
  columns_ = slides ? (pixels_ - 1) * stride + width : pixels_;
  kernel_ = (pixels_ == 7 ? NN2CODE_PICK(isa, strip_kernel<7>) : NN2CODE_PICK(isa, strip_kernel<8>))(width_, stride);
}

// Zeros, widened weights, and a pointer for each input under a strip and each line under a window.
int64_t Depthwise::own_bytes() const {
  const int64_t vectors = 1 + (weights_.dtype == float32 ? 0 : window_.taps());
  return round_up(channels_, kPanel) * 4 * vectors + window_.taps() * (kMostPointersATap + 1) * 8;
}

void Depthwise::prepare(char* own) const {
  const int64_t padded = round_up(channels_, kPanel);
  float* zeros = reinterpret_cast<float*>(own);
  std::memset(zeros, 0, static_cast<size_t>(padded) * 4);
  if (weights_.dtype != float32)
    widen_weights(isa_, weights_.data, weights_.dtype, padded * window_.taps(), zeros + padded);
}

void Depthwise::run_line(const Lines& from, int64_t line, float* to, int64_t to_pitch, int64_t first, int64_t count,
                         char* own) const {
  const int64_t padded = round_up(channels_, kPanel), taps = window_.taps();
  const bool is_wide = weights_.dtype == float32;
  float* zeros = reinterpret_cast<float*>(own);
  const float** inputs = reinterpret_cast<const float**>(zeros + padded * (is_wide ? 1 : 1 + taps));
  const float** lines = inputs + taps * kMostPointersATap;

  const int64_t plane = line / out_.size[1], image = plane / out_.size[0];
  const int64_t line_count = window_.size[0] * window_.size[1];
  for (int64_t i = 0; i < window_.size[0]; ++i) {
    for (int64_t j = 0; j < window_.size[1]; ++j) {
      const int64_t z = window_.source(0, plane - image * out_.size[0], i),
                    y = window_.source(1, line - plane * out_.size[1], j);
      lines[i * window_.size[1] + j] = in_.holds(0, z) && in_.holds(1, y) ? from[in_.line(image, z, y)] : nullptr;
    }
  }

  Strip s = {};
  s.inputs = inputs;
  s.rows = taps / width_;
  s.channels = count;
  s.weights = (is_wide ? static_cast<const float*>(weights_.data) : zeros + padded) + first * taps;
  s.bias = epilogue_.biases ? epilogue_.biases + first : nullptr;
  s.residual_pitch = epilogue_.residual_pitch;
  s.out_pitch = to_pitch;
  s.low = epilogue_.low;
  s.high = epilogue_.high;
  const int64_t step = width_ > 1 ? 1 : window_.stride[2], columns = columns_, pitch = from.pitch;
  const bool has_all_lines = std::find(lines, lines + line_count, nullptr) == lines + line_count;
  const int64_t inside_end = has_all_lines ? least(window_.inside_end(2, in_.width()), out_.width()) : 0;
  s.step = pixels_ * window_.stride[2] * pitch;
  for (int64_t x = 0; x < out_.width(); x += pixels_ * s.repeats) {
    const float** next = inputs;
    for (int64_t i = 0; i < line_count; ++i) {
      const float* source = lines[i];
      const uint64_t width = source ? in_.width() : 0;
      for (int64_t k = 0; k < window_.size[2]; k += width_) {
        for (int64_t j = 0, at = window_.source(2, x, k); j < columns; ++j, at += step) {
          *next++ = static_cast<uint64_t>(at) < width ? source + at * pitch : zeros;
        }
      }
    }
    s.repeats = window_.source(2, x) >= 0 && x + 2 * pixels_ <= inside_end ? (inside_end - x) / pixels_ : 1;
    s.pixels = least(pixels_, out_.width() - x);
    s.out = to + x * to_pitch;
    s.residual =
        epilogue_.early ? epilogue_.early + (line * out_.width() + x) * epilogue_.residual_pitch + first : nullptr;
    kernel_(s);
  }
  if (epilogue_.has_tail())
    epilogue_.apply_tail(isa_, {to, to_pitch, line * out_.width(), 1, out_.width(), first, count});
}

namespace {

void run_lines(Context& cx, const Depthwise& layer, const Workspace& workspace, const Tensor& x, const Window& window,
               const Tensor& y) {
  const Lines from(x), to(y);
  const int64_t cycles = to.width * y.columns() * (window.taps() + 4) / 12;
  cx.parallel_ranges(Extent(y).lines(), cycles, [&](int64_t begin, int64_t end, int thread) {
    const FlushSubnormals flush;
    layer.prepare(workspace.own(thread));
    for (int64_t line = begin; line < end; ++line) {
      layer.run_line(from, line, to[line], to.pitch, 0, y.columns(), workspace.own(thread));
    }
  });
}

}  // namespace

void depthwise(Context& cx, const Tensor& x, const Packed& weights, const Window& window, const Epilogue& epilogue,
               const Tensor& y) {
  if (!y.size()) return;
  const Depthwise layer(cx.cpu.isa, x, weights, window, epilogue, y);
  run_lines(cx, layer, cx.workspace(0, layer.own_bytes()), x, window, y);
}

void depthwise(Context& cx, const Tensor& x, const Tensor& weights, const Window& window, const Epilogue& epilogue,
               const Tensor& y) {
  if (!y.size()) return;
  auto layer = [&](const float* packed) { return Depthwise(cx.cpu.isa, x, {packed, float32}, window, epilogue, y); };
  const int64_t channels = round_up(y.columns(), kPanel), taps = window.taps();
  const Workspace workspace = cx.workspace(channels * taps * 4, layer(nullptr).own_bytes());
  float* const packed = reinterpret_cast<float*>(workspace.shared);
  for (int64_t c = 0; c < channels; ++c) {
    for (int64_t tap = 0; tap < taps; ++tap)
      packed[(c / kPanel * taps + tap) * kPanel + c % kPanel] =
          c < y.columns() ? weights.as<float>()[c * taps + tap] : 0;
  }
  run_lines(cx, layer(packed), workspace, x, window, y);
}

}  // namespace NN2CODE_NAMESPACE
