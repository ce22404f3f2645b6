#include "winograd_line.h"

namespace NN2CODE_NAMESPACE {
namespace {

constexpr int kPoints = 8, kMostTaps = 5, kMostOutputs = 6;

// Patches whose first pixels follow each other.
struct Patches {
  const float* sums;
  int64_t point_stride, count, columns;
  int64_t outputs, inside, pixel_step;  // of each patch: its pixels, those within the image, and their distance
  const float *bias, *residual;
  float* out;
  int64_t residual_pitch, out_pitch;
  float low, high;
};

}  // namespace
}  // namespace NN2CODE_NAMESPACE

#define NN2CODE_KERNELS "../kernels/winograd_line.inl"
#include "../simd/each_isa.h"

namespace NN2CODE_NAMESPACE {
namespace {

// An image is [outer][along the axis][inner] pixels. A filter of more than five taps is cut into pieces of four, the
// last of which may have five; a patch then gives four outputs, and each piece takes the next patch. With a dilation,
// the patches of that many neighbouring pixels lie together, so the pieces keep it.
class LineWinograd {
 public:
  LineWinograd(Isa isa, const Tensor& x, const Packed& weights, const Window& window, int axis,
               const Epilogue& epilogue, const Tensor& y)
      : isa_(isa),
        x_(x),
        y_(y),
        weights_(weights),
        epilogue_(epilogue),
        window_(window),
        axis_(axis),
        dim_(axis + x.rank - 4),
        dilation_(window.dilation[axis]),
        taps_(window.size[axis]),
        outputs_(most(kPoints + 1 - taps_, 4)),
        pieces_(ceil_div(taps_ - 1, 4)),
        patches_(ceil_div(y.dim(dim_), outputs_ * dilation_)),
        rest_(window),
        points_(x),
        sums_(y) {
    rest_.size[axis] = pieces_, rest_.before[axis] = 0;
    points_.sizes[dim_] = static_cast<int32_t>((patches_ + pieces_ - 1) * dilation_), points_.pitch = x.columns();
    sums_.sizes[dim_] = static_cast<int32_t>(patches_ * dilation_), sums_.pitch = kWinogradColumns;
  }

  int64_t rows() const { return sums_.rows(); }
  int64_t lines() const { return points_.count(0, dim_ + 1); }
  int64_t line_floats() const { return points_.count(dim_ + 1, x_.rank); }
  int64_t panels() const { return ceil_div(y_.columns(), kPanel); }
  int64_t depth() const { return rest_.taps() * x_.columns(); }
  bool is_faster() const {
    constexpr int64_t kRowsToRepayTheWeights = 16;
    return x_.size() && (rows() + kRowsToRepayTheWeights) * kPoints * pieces_ * 5 < y_.rows() * taps_ * 4;
  }

  // An odd cache line between the points keeps them from sharing a cache set.
  int64_t weight_stride() const { return panels() * kPanel * depth() + kPanel; }
  int64_t input_stride() const { return round_up(points_.size(), kPanel) + kPanel; }
  static constexpr int64_t kSumStride = kWinogradRows * kWinogradColumns + kPanel;
  int64_t own_bytes() const {
    return most(kPoints * kSumStride * 4 + convolution().own_bytes(true), kMostTaps * x_.columns() * kPanel * 4);
  }

  void transform_weights(int64_t panel, float* to, float* room) const {
    const int64_t length = x_.columns() * kPanel, item = size_of(weights_.dtype);
    const int64_t inner = axis_ == 2 ? 1 : window_.size[2] * (axis_ == 0 ? window_.size[1] : 1);
    for (int64_t tap = 0; tap < rest_.taps(); ++tap) {
      const int64_t piece = tap / inner % pieces_, count = piece + 1 < pieces_ ? 4 : taps_ - 4 * piece;
      const int64_t first = panel * window_.taps() + (tap / inner / pieces_ * taps_ + 4 * piece) * inner + tap % inner;
      const float* taps[kMostTaps] = {};
      for (int64_t i = 0; i < count; ++i) {
        const void* from = static_cast<const char*>(weights_.data) + (first + i * inner) * length * item;
        if (weights_.dtype != float32) widen_weights(isa_, from, weights_.dtype, length, room + i * length);
        taps[i] = weights_.dtype == float32 ? static_cast<const float*>(from) : room + i * length;
      }
      NN2CODE_PICK(isa_, transform_taps)
      (taps, taps[kPoints - outputs_], length, to + (panel * rest_.taps() + tap) * length, weight_stride());
    }
  }

  void transform_line(int64_t line, float* to) const {
    const int64_t outer = line / points_.dim(dim_), inner = x_.count(dim_ + 1, x_.rank - 1), channels = x_.columns();
    const int64_t first = start_of(line - outer * points_.dim(dim_)) - window_.before[axis_];
    const int64_t run = x_.pitch == channels ? inner : 1;
    for (int64_t pixel = 0; pixel < inner; pixel += run) {
      const float* rows[kPoints];
      for (int64_t i = 0, at = first; i < kPoints; ++i, at += dilation_) {
        const bool is_inside = at >= 0 && at < x_.dim(dim_);
        rows[i] = is_inside ? x_.as<float>() + ((outer * x_.dim(dim_) + at) * inner + pixel) * x_.pitch : nullptr;
      }
      NN2CODE_PICK(isa_, transform_pixels)(rows, run * channels, to + (line * inner + pixel) * channels,
                                           input_stride());
    }
  }

  void run_block(int64_t first, int64_t end, int64_t column, const float* weights, const float* inputs,
                 float* own) const {
    Convolution point = convolution();
    char* locator = reinterpret_cast<char*>(own + kPoints * kSumStride);
    const int64_t columns = least(kWinogradColumns, y_.columns() - column);
    point.columns = round_up(columns, tile_kernel(isa_).lanes), point.skipped_outputs = first;
    point.prepare(isa_, locator);
    for (int p = 0; p < kPoints; ++p) {
      point.input = inputs + p * input_stride(), point.out = own + p * kSumStride;
      point.weights.data = weights + p * weight_stride() + column * depth();
      point.run_rows(isa_, first, end, locator);
    }
    interpolate(first, end, column, columns, own);
  }

 private:
  Convolution convolution() const { return Convolution(points_, Packed{nullptr, float32}, rest_, 1, nothing_, sums_); }
  // Where the patch at this place on the axis starts.
  int64_t start_of(int64_t place) const { return place + place / dilation_ * (outputs_ - 1) * dilation_; }

  void interpolate(int64_t first, int64_t end, int64_t column, int64_t columns, const float* sums) const {
    const Epilogue& e = epilogue_;
    const int64_t inner = y_.count(dim_ + 1, y_.rank - 1), length = y_.dim(dim_), step = dilation_ * inner;
    Patches p = {};
    p.point_stride = kSumStride, p.columns = columns, p.outputs = outputs_, p.pixel_step = step;
    p.bias = e.biases ? e.biases + column : nullptr;
    p.residual_pitch = e.residual_pitch, p.out_pitch = y_.pitch, p.low = e.low, p.high = e.high;
    // Results that follow each other go through the epilogue's tail together.
    int64_t waiting = 0, waiting_end = 0;
    auto tail = [&](int64_t pixel, int64_t count) {
      if (pixel != waiting_end) {
        e.apply_tail(isa_, y_, waiting, waiting_end, column, column + columns);
        waiting = pixel;
      }
      waiting_end = pixel + count;
    };
    int64_t line = first / inner, within_line = first - line * inner;
    int64_t outer = line / sums_.dim(dim_), place = line - outer * sums_.dim(dim_);
    for (int64_t row = first; row < end; row += p.count, within_line = 0) {
      const int64_t start = start_of(place), pixel = (outer * length + start) * inner + within_line;
      if (++place == sums_.dim(dim_)) place = 0, ++outer;
      p.count = least(inner - within_line, end - row);
      if (start >= length) continue;
      p.inside = start + outputs_ * dilation_ <= length ? outputs_ : ceil_div(length - start, dilation_);
      p.sums = sums + (row - first) * kWinogradColumns;
      p.out = y_.as<float>() + pixel * y_.pitch + column;
      p.residual = e.early ? e.early + pixel * e.residual_pitch + column : nullptr;
      NN2CODE_PICK(isa_, interpolate_patches)(p);
      for (int64_t i = 0; e.has_tail() && i < p.inside; ++i) tail(pixel + i * step, p.count);
    }
    tail(-1, 0);
  }

  Isa isa_;
  const Tensor &x_, &y_;
  Packed weights_;
  const Epilogue &epilogue_, nothing_ = {};
  const Window& window_;
  int axis_, dim_;
  int64_t dilation_, taps_, outputs_, pieces_, patches_;
  Window rest_;
  Tensor points_, sums_;  // the shapes of one point's input and result
};

}  // namespace

void winograd_line(Context& cx, const Tensor& x, const Packed& weights, const Window& window, int axis,
                   const Epilogue& epilogue, const Tensor& y) {
  const LineWinograd layer(cx.cpu.isa, x, weights, window, axis, epilogue, y);
  if (!layer.is_faster()) return conv(cx, x, weights, window, 1, epilogue, y);
  const Workspace workspace =
      cx.workspace(kPoints * (layer.weight_stride() + layer.input_stride()) * 4, layer.own_bytes());
  float *transformed = reinterpret_cast<float*>(workspace.shared),
        *inputs = transformed + kPoints * layer.weight_stride();
  auto own = [&](int thread) { return reinterpret_cast<float*>(workspace.own(thread)); };

  cx.parallel_ranges(layer.panels(), layer.depth() * 16, [&](int64_t panel, int64_t end, int thread) {
    const FlushSubnormals flush;
    for (; panel < end; ++panel) layer.transform_weights(panel, transformed, own(thread));
  });
  cx.parallel_ranges(layer.lines(), layer.line_floats() + 20, [&](int64_t line, int64_t end, int) {
    const FlushSubnormals flush;
    for (; line < end; ++line) layer.transform_line(line, inputs);
  });
  const int64_t rows = layer.rows(), parts = ceil_div(y.columns(), kWinogradColumns);
  const int threads = cx.threads_for(rows * kPoints * layer.depth() * layer.panels());
  const int64_t fewest = ceil_div(rows, kWinogradRows), blocks = parts % threads ? round_up(fewest, threads) : fewest;
  cx.parallel(blocks * parts, threads, [&](int64_t task, int thread) {
    const FlushSubnormals flush;
    const int64_t block = task / parts;
    layer.run_block(rows * block / blocks, rows * (block + 1) / blocks, task % parts * kWinogradColumns, transformed,
                    inputs, own(thread));
  });
}

}  // namespace NN2CODE_NAMESPACE
