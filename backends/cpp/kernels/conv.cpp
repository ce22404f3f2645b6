#include "conv.h"

#include <cstring>
#include <numeric>

namespace NN2CODE_NAMESPACE {
namespace {

// A thread's memory for finding windows.
struct Locator {
  const float** rows;  // [taps][kMaxTileRows]
  float* zeros;
  float* edges;  // copies of the runs that the image's left or right edge cuts

  Locator(char* own, int64_t taps, int64_t depth)
      : rows(reinterpret_cast<const float**>(own)),
        zeros(reinterpret_cast<float*>(rows + taps * kMaxTileRows)),
        edges(zeros + depth) {}
};

}  // namespace

Convolution::Convolution(const Tensor& x, const Matrix& right, const Window& window, int64_t groups,
                         const Epilogue& then, const Tensor& y)
    : Product(right, then),
      input(x.as<float>()),
      input_pitch(x.pitch),
      window_(window),
      in_(x),
      out_(y),
      grid_(y),
      channels_(x.columns() / groups) {
  const bool is_contiguous = window.dilation[2] == 1 && x.pitch == channels_;
  run_ = is_contiguous && channels_ <= kMostChannelsInRuns ? most(window.size[2], 1) : 1;
  is_pointwise_ = true;
  for (int axis = 0; axis < 3; ++axis) {
    is_pointwise_ &=
        window.size[axis] == 1 && window.stride[axis] == 1 && !window.before[axis] && in_.size[axis] == out_.size[axis];
  }
  batches = groups;
  rows = out_.pixels();
  columns = y.columns() / groups;
  taps = window.taps() / run_;
  depth = run_ * channels_;
  out = y.as<float>();
  out_pitch = y.pitch;
  locator_bytes = taps * kMaxTileRows * 8 + depth * 4 + (run_ > 1 ? kMaxTileRows * taps * depth * 4 : 0);
}

void Convolution::scatter(const int64_t* first, const int64_t* step, const int64_t* count) {
  for (int axis = 0; axis < 3; ++axis) {
    first_[axis] = first[axis];
    step_[axis] = step[axis];
    grid_.size[axis] = count[axis];
    is_pointwise_ &= step[axis] == 1;
  }
  rows = grid_.pixels();
}

int64_t Convolution::weights_offset(int64_t group) const {
  return weights.is_packed ? Product::weights_offset(group) : group * columns * taps * depth;
}

void Convolution::prepare_locator(char* own) const {
  std::memset(Locator(own, taps, depth).zeros, 0, static_cast<size_t>(depth) * 4);
}

int64_t Convolution::locate(int64_t group, int64_t row, int count, char* own, Tile& tile, int64_t* pixels) const {
  const Locator locator(own, taps, depth);
  const float* channels = input + group * channels_;
  tile.rows = locator.rows;
  tile.row_step = count * window_.stride[2] * input_pitch;
  if (is_pointwise_) {
    for (int r = 0; r < count; ++r) {
      pixels[r] = row + r;
      locator.rows[r] = channels + (row + r - skipped_inputs) * input_pitch;
    }
    return rows - row;
  }
  int64_t even_rows = 0;
  for (int r = 0, length; r < count; r += length) {
    const int64_t line = (row + r) / grid_.width(), plane = line / grid_.size[1];
    const bool is_flat = grid_.size[0] == 1;
    const int64_t at[4] = {is_flat ? 0 : plane % grid_.size[0], line - plane * grid_.size[1],
                           row + r - line * grid_.width(), is_flat ? plane : plane / grid_.size[0]};
    length = static_cast<int>(least(count - r, grid_.width() - at[2]));
    const int64_t target = out_.line(at[3], first_[0] + at[0] * step_[0], first_[1] + at[1] * step_[1]) * out_.width();
    for (int i = 0; i < length; ++i) pixels[r + i] = target + first_[2] + (at[2] + i) * step_[2];
    const int64_t room = locate_in_line(at, channels, own, r, length, length == count);
    if (length == count && room > 0)
      even_rows = least(window_.stride[2] == 1 ? room : ceil_div(room, window_.stride[2]), grid_.width() - at[2]);
  }
  return even_rows;
}

int64_t Convolution::locate_in_line(const int64_t* at, const float* channels, char* own, int first_row, int count,
                                    bool is_whole_tile) const {
  const Locator locator(own, taps, depth);
  const int64_t stride = window_.stride[2], width = in_.width(), pitch = input_pitch, run = run_;
  const int64_t reach = (count - 1) * stride + run;
  const float** rows = locator.rows + first_row;
  int64_t room = INT32_MAX;
  for (int64_t i = 0; i < window_.size[0]; ++i) {
    for (int64_t j = 0; j < window_.size[1]; ++j) {
      const int64_t z = window_.source(0, at[0], i), y = window_.source(1, at[1], j);
      const bool has_line = in_.holds(0, z) && in_.holds(1, y);
      const int64_t line = in_.line(at[3], z, y) * width;
      for (int64_t k = 0; k < window_.size[2]; k += run, rows += kMaxTileRows) {
        int64_t x = window_.source(2, at[2], k);
        if (has_line && x >= 0 && x + reach <= width) {
          for (int r = 0; r < count; ++r) rows[r] = channels + (line + x + r * stride) * pitch;
          room = least(room, width - run - x + 1);
        } else if (is_whole_tile && (!has_line || x >= width || x + reach <= 0)) {
          rows[0] = nullptr;
          if (has_line && x < width) room = least(room, 1 - run - x);
        } else {
          room = 0;
          for (int r = 0; r < count; ++r, x += stride) {
            const int64_t first = most(x, 0), last = least(x + run, width);
            rows[r] = has_line && first < last ? channels + (line + first) * pitch : locator.zeros;
            if (rows[r] == locator.zeros || last - first == run) continue;
            float* copy = locator.edges + (rows + r - locator.rows) * depth;
            std::memset(copy, 0, static_cast<size_t>(depth) * 4);
            std::memcpy(copy + (first - x) * channels_, rows[r], static_cast<size_t>((last - first) * channels_) * 4);
            rows[r] = copy;
          }
        }
      }
    }
  }
  return room;
}

void conv(Context& cx, const Tensor& x, const Packed& weights, const Window& window, int64_t groups,
          const Epilogue& epilogue, const Tensor& y) {
  Convolution(x, weights, window, groups, epilogue, y).run(cx);
}

void conv(Context& cx, const Tensor& x, const Tensor& weights, const Window& window, int64_t groups,
          const Epilogue& epilogue, const Tensor& y) {
  Convolution(x, Matrix(weights.data, 1, weights.count(1, weights.rank)), window, groups, epilogue, y).run(cx);
}

void conv_transpose(Context& cx, const Tensor& x, const Packed& weights, const Window& window, int64_t groups,
                    const Epilogue& epilogue, const Tensor& y) {
  const Extent out(y);
  const char* next = static_cast<const char*>(weights.data);
  for (int64_t index = 0; index < window.stride[0] * window.stride[1] * window.stride[2]; ++index) {
    Window part({1});
    int64_t first[3], count[3];
    for (int64_t axis = 2, rest = index; axis >= 0; rest /= window.stride[axis--]) {
      const int64_t stride = window.stride[axis], dilation = window.dilation[axis], phase = rest % stride;
      int64_t last_tap = 0;
      part.size[axis] = 0;
      for (int64_t tap = 0; tap < window.size[axis]; ++tap) {
        if (tap * dilation % stride == phase) ++part.size[axis], last_tap = tap;
      }
      const int64_t skipped = ceil_div(window.before[axis] - phase, stride);
      first[axis] = skipped * stride + phase - window.before[axis];
      count[axis] = most(ceil_div(out.size[axis] - first[axis], stride), 0);
      part.dilation[axis] = dilation / std::gcd(dilation, stride);
      part.before[axis] = last_tap * dilation / stride - skipped;
    }
    Convolution phase(x, Packed{next, weights.dtype}, part, groups, epilogue, y);
    phase.scatter(first, window.stride, count);
    phase.run(cx);
    next += groups * round_up(phase.columns, kPanel) * phase.taps * phase.depth * size_of(weights.dtype);
  }
}

}  // namespace NN2CODE_NAMESPACE
