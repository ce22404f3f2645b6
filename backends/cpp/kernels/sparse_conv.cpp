#include "sparse_conv.h"

#include <bitset>
#if defined(_MSC_VER) && !defined(__clang__)
#include <intrin.h>
#endif

#include "../simd/isa.h"

namespace NN2CODE_NAMESPACE {
namespace {

constexpr int kRowsAhead = 8, kSpareRows = kRowsAhead + 4;
constexpr float kZeroRow[kSparseColumns] = {};

// Up to 64 channels of one tap, for a block of rows and a few panels.
struct Piece {
  const float* const* rows;  // null in the padding, and for `kSpareRows` more
  int64_t count, first;
  int depth;
  const float* weights;
  int64_t panel_stride;
  const float* start;  // the bias, or the sums so far
  int64_t start_pitch;
  float* sums;
  float* out;  // only for the last piece
  const float* residual;
  int64_t columns, out_pitch, residual_pitch;
  float low, high;
  // So many bytes of each panel are fetched for the next piece, `ahead_step` with each row.
  uintptr_t ahead;
  int64_t ahead_stride, ahead_bytes, ahead_step;
};

struct SparseTile {
  int rows;
  void (*multiply)(const Piece&);
};

struct SparseKernel {
  int fewest_panels, most_panels;
  uint64_t (*nonzero_bits)(const float* const* row, int count);
  SparseTile tiles[5];  // from the fewest panels on
};

[[maybe_unused]] NN2CODE_INLINE int64_t lowest_bit(uint64_t bits) {
#if defined(_MSC_VER) && !defined(__clang__)
  unsigned long place;
  _BitScanForward64(&place, bits);
  return place;
#else
  return static_cast<unsigned>(__builtin_ctzll(bits));
#endif
}

}  // namespace
}  // namespace NN2CODE_NAMESPACE

#define NN2CODE_KERNELS "../kernels/sparse_conv.inl"
#include "../simd/each_isa.h"

namespace NN2CODE_NAMESPACE {
namespace {

class SparseConvolution {
 public:
  SparseConvolution(const Cpu& cpu, const Tensor& x, const Packed& weights, const Window& window,
                    const Epilogue& epilogue, const Tensor& y)
      : cpu_(cpu),
        kernel_(NN2CODE_PICK(cpu.isa, sparse_kernel<>)()),
        x_(x),
        y_(y),
        in_(x),
        out_(y),
        weights_(weights),
        window_(window),
        epilogue_(epilogue),
        panels_(ceil_div(y.columns(), kPanel)) {}

  bool is_faster() const {
    constexpr int64_t kFewestRows = 8;
    if (!kernel_.most_panels || panels_ < kernel_.fewest_panels || out_.pixels() < kFewestRows || !x_.size())
      return false;
    // Beside the dense kernel, as measured on x86: each term costs a little more, and each piece a few terms.
    const int64_t panels = ceil_div(panels_, fewest_groups());
    const float depth = static_cast<float>(least(piece_depth(panels), x_.columns()));
    return density(kernel_.tiles[panels - kernel_.fewest_panels].rows) * 1.05f + 7 / depth < 0.95f;
  }

  void run(Context& cx) const {
    const int64_t rows = out_.pixels(), cycles = rows * panels_ * window_.taps() * x_.columns() / 2;
    const int threads = cx.threads_for(cycles);
    // Threads keep to their own rows while each has enough to repay reading all the weights.
    int64_t blocks = ceil_div(rows, kSparseRows), groups = fewest_groups();
    if (const int64_t more = round_up(groups, threads);
        rows < threads * kSparseRows / 3 && more * kernel_.fewest_panels <= panels_) {
      groups = more;
    } else {
      blocks = least(round_up(blocks, threads), rows);
    }
    const Workspace workspace = cx.workspace(0, own_bytes());
    cx.parallel(blocks * groups, threads, [&](int64_t task, int thread) {
      const FlushSubnormals flush;
      const int64_t block = task / groups, group = task % groups;
      const int64_t row = rows * block / blocks, panel = panels_ * group / groups, end = panels_ * (group + 1) / groups;
      // After the last panels come the next block's first, or the next layer's weights.
      const int64_t next = end == panels_ && block + 1 < blocks ? 0 : end;
      run_part(row, rows * (block + 1) / blocks - row, panel, end - panel, next, workspace.own(thread));
    });
  }

 private:
  int64_t fewest_groups() const { return ceil_div(panels_, kernel_.most_panels); }
  int64_t piece_depth(int64_t panels) const { return panels * kPanel * 64 * 4 * 4 <= cpu_.l1_bytes * 3 ? 64 : 32; }
  int64_t own_bytes() const {
    const int64_t widened = weights_.dtype == float32 ? 0 : 64;
    return (kSparseRows + kSpareRows + widened) * kSparseColumns * 4 + (kSparseRows + kSpareRows) * 8;
  }

  // The share of channels in which so many neighbours are not all zero, in a sample.
  float density(int neighbours) const {
    constexpr int64_t kSamples = 16;
    const int64_t count = least(64, x_.columns()), places = x_.columns() / count, pixels = in_.pixels();
    size_t found = 0;
    for (int64_t i = 0; i < kSamples; ++i) {
      uint64_t bits = 0;
      for (int64_t r = 0; r < neighbours; ++r) {
        const int64_t pixel = (pixels * i / kSamples + i + r * window_.stride[2]) % pixels;
        const float* values = x_.as<float>() + pixel * x_.pitch + i * 7 % places * count;
        bits |= kernel_.nonzero_bits(&values, static_cast<int>(count));
      }
      found += std::bitset<64>(bits).count();
    }
    return static_cast<float>(found) / static_cast<float>(kSamples * count);
  }

  void locate(int64_t row, int64_t count, int64_t tap, const float** rows) const {
    const int64_t tap_line = tap / window_.size[2];
    for (int64_t r = 0; r < count;) {
      const int64_t line = (row + r) / out_.width(), plane = line / out_.size[1];
      const int64_t z = window_.source(0, plane % out_.size[0], tap_line / window_.size[1]);
      const int64_t y = window_.source(1, line % out_.size[1], tap_line % window_.size[1]);
      const int64_t first = in_.line(plane / out_.size[0], z, y) * in_.width();
      const bool has_line = in_.holds(0, z) && in_.holds(1, y);
      int64_t at = row + r - line * out_.width();
      for (int64_t x = window_.source(2, at, tap % window_.size[2]); r < count && at < out_.width();
           ++r, ++at, x += window_.stride[2])
        rows[r] = has_line && in_.holds(2, x) ? x_.as<float>() + (first + x) * x_.pitch : nullptr;
    }
    for (int r = 0; r < kSpareRows; ++r) rows[count + r] = nullptr;
  }

  void run_part(int64_t row, int64_t count, int64_t panel, int64_t panels, int64_t next_panel, char* own) const {
    const Epilogue& e = epilogue_;
    const int64_t column = panel * kPanel, channels = x_.columns(), taps = window_.taps(), depth = piece_depth(panels);
    const int64_t row_bytes = kPanel * size_of(weights_.dtype), panel_bytes = taps * channels * row_bytes;
    const char* weights = static_cast<const char*>(weights_.data);
    float *sums = reinterpret_cast<float*>(own), *widened = sums + (kSparseRows + kSpareRows) * kSparseColumns;
    const float** rows = reinterpret_cast<const float**>(own + own_bytes()) - (kSparseRows + kSpareRows);

    Piece p = {};
    p.rows = rows, p.count = count;
    p.start = e.biases ? e.biases + column : kZeroRow;
    p.sums = sums;
    p.residual = e.early ? e.early + row * e.residual_pitch + column : nullptr;
    p.columns = least(panels * kPanel, y_.columns() - column);
    p.out_pitch = y_.pitch, p.residual_pitch = e.residual_pitch;
    p.low = e.low, p.high = e.high;
    p.ahead_stride = panel_bytes, p.ahead_bytes = depth * row_bytes;
    p.ahead_step = ceil_div(p.ahead_bytes, count);
    for (int64_t tap = 0; tap < taps; ++tap) {
      locate(row, count, tap, rows);
      for (p.first = 0; p.first < channels; p.first += depth) {
        p.depth = static_cast<int>(least(depth, channels - p.first));
        const char* from = weights + panel * panel_bytes + (tap * channels + p.first) * row_bytes;
        if (weights_.dtype == float32) {
          p.weights = reinterpret_cast<const float*>(from), p.panel_stride = panel_bytes / 4;
        } else {
          p.weights = widened, p.panel_stride = p.depth * kPanel;
          for (int64_t i = 0; i < panels; ++i)
            widen_weights(cpu_.isa, from + i * panel_bytes, weights_.dtype, p.panel_stride,
                          widened + i * p.panel_stride);
        }
        const bool is_last = tap + 1 == taps && p.first + depth >= channels;
        p.out = is_last ? y_.as<float>() + row * y_.pitch + column : nullptr;
        p.ahead =
            reinterpret_cast<uintptr_t>(is_last ? weights + next_panel * panel_bytes : from + p.depth * row_bytes);
        kernel_.tiles[panels - kernel_.fewest_panels].multiply(p);
        p.start = sums, p.start_pitch = panels * kPanel;
      }
    }
    e.apply_tail(cpu_.isa, y_, row, row + count, column, column + p.columns);
  }

  const Cpu& cpu_;
  SparseKernel kernel_;
  const Tensor &x_, &y_;
  Extent in_, out_;
  Packed weights_;
  const Window& window_;
  const Epilogue& epilogue_;
  int64_t panels_;
};

}  // namespace

void sparse_conv(Context& cx, const Tensor& x, const Packed& weights, const Window& window, const Epilogue& epilogue,
                 const Tensor& y) {
  const SparseConvolution layer(cx.cpu, x, weights, window, epilogue, y);
  layer.is_faster() ? layer.run(cx) : conv(cx, x, weights, window, 1, epilogue, y);
}

}  // namespace NN2CODE_NAMESPACE
