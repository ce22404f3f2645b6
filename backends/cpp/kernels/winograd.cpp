#include "winograd.h"

namespace NN2CODE_NAMESPACE {
namespace {

// Where a patch's outputs go, row by row. Those beyond the image go to a spare row.
struct WinogradPatch {
  float* out[16];
  const float* residual[16];
  const float* bias;
  bool has_residual;
  float low, high;
};

}  // namespace
}  // namespace NN2CODE_NAMESPACE

#define NN2CODE_KERNELS "../kernels/winograd.inl"
#include "../simd/each_isa.h"

namespace NN2CODE_NAMESPACE {
namespace {

constexpr int64_t kColumns = kWinogradColumns;

class Winograd {
 public:
  Winograd(Isa isa, const Tensor& x, const float* weights, const Window& window, int side, int64_t block,
           const Epilogue& epilogue, const Tensor& y)
      : isa_(isa),
        x_(x),
        y_(y),
        weights_(weights),
        window_(window),
        epilogue_(epilogue),
        side_(side),
        outputs_(side + 1 - window.size[2]),
        down_(ceil_div(y.dim(1), outputs_)),
        across_(ceil_div(y.dim(2), outputs_)),
        depth_(round_up(x.columns(), kPanel)),
        // An odd cache line between the points keeps them from sharing a cache set.
        input_stride_(block * depth_ + kPanel),
        sum_stride_(block * kColumns + kPanel) {}

  int64_t patches() const { return y_.dim(0) * down_ * across_; }
  int64_t points() const { return side_ * side_; }
  int64_t own_bytes() const { return (points() * (input_stride_ + sum_stride_) + depth_ + kColumns) * 4; }
  const float* weights(int64_t point, int64_t column) const {
    return weights_ + (point * round_up(y_.columns(), kPanel) + column) * x_.columns();
  }

  void transform_inputs(int64_t first, int64_t count, float* own) const {
    float* zeros = own + points() * (input_stride_ + sum_stride_);
    std::memset(zeros, 0, static_cast<size_t>(depth_) * 4);
    const auto kernel = NN2CODE_PICK(isa_, input_kernel)(side_);
    const uint64_t height = x_.dim(1), width = x_.dim(2);
    for (int64_t n = 0; n < count; ++n) {
      const Corner at = corner(first + n);
      const float* pixels[36];
      for (int i = 0; i < side_; ++i) {
        for (int j = 0; j < side_; ++j) {
          const uint64_t row = at.row + i - window_.before[1], column = at.column + j - window_.before[2];
          const bool is_inside = row < height && column < width;
          pixels[i * side_ + j] =
              is_inside ? x_.as<float>() + ((at.image * height + row) * width + column) * x_.pitch : zeros;
        }
      }
      kernel(pixels, x_.columns(), own + n * depth_, input_stride_);
    }
  }

  // `afterwards` is the weights to fetch during the last point.
  void multiply(int64_t count, int64_t column, int64_t columns, const float* afterwards, float* own) const {
    const TileKernel kernel = tile_kernel(isa_);
    const int64_t tiles = ceil_div(count, kernel.rows);
    const float* rows[kMaxTileRows];
    Tile tile;
    tile.rows = rows;
    tile.depth = x_.columns();
    tile.panel_stride = tile.depth * kPanel;
    tile.ahead_step = least(ceil_div(kCacheLine, tiles), kCacheLine / 4);
    for (int64_t point = 0; point < points(); ++point) {
      const float* inputs = own + point * input_stride_;
      float* sums = own + points() * input_stride_ + point * sum_stride_;
      tile.weights = weights(point, column);
      tile.ahead = reinterpret_cast<uintptr_t>(point + 1 < points() ? weights(point + 1, column) : afterwards);
      for (int64_t row = 0, left = tiles; left > 0; --left) {
        const int height = tile_height(count - row, left, kernel.rows);
        for (int r = 0; r < height; ++r, ++row) rows[r] = inputs + row * depth_, tile.out[r] = sums + row * kColumns;
        kernel.multiply(tile, height, round_up(columns, kernel.lanes));
      }
    }
  }

  void transform_outputs(int64_t first, int64_t count, int64_t column, int64_t columns, float* own) const {
    const Epilogue& e = epilogue_;
    const auto kernel = NN2CODE_PICK(isa_, output_kernel)(side_, outputs_);
    const float* sums = own + points() * input_stride_;
    float* spare = own + points() * (input_stride_ + sum_stride_) + depth_;
    WinogradPatch patch = {{}, {}, e.biases ? e.biases + column : nullptr, e.early != nullptr, e.low, e.high};
    for (int64_t n = 0; n < count; ++n) {
      const Corner at = corner(first + n);
      int64_t pixels[16];
      for (int64_t i = 0, k = 0; i < outputs_; ++i) {
        for (int64_t j = 0; j < outputs_; ++j, ++k) {
          const bool is_inside = at.row + i < y_.dim(1) && at.column + j < y_.dim(2);
          pixels[k] = (at.image * y_.dim(1) + at.row + i) * y_.dim(2) + at.column + j;
          patch.out[k] = is_inside ? y_.as<float>() + pixels[k] * y_.pitch + column : spare;
          patch.residual[k] = is_inside && e.early ? e.early + pixels[k] * e.residual_pitch + column : spare;
        }
      }
      kernel(sums + n * kColumns, sum_stride_, columns, patch);
      for (int64_t k = 0; e.has_tail() && k < outputs_ * outputs_ && patch.out[k] != spare; k += outputs_) {
        e.apply_tail(isa_,
                     {patch.out[k], y_.pitch, pixels[k], 1, least(outputs_, y_.dim(2) - at.column), column, columns});
      }
    }
  }

 private:
  struct Corner {
    int64_t image, row, column;
  };

  Corner corner(int64_t patch) const {
    const int64_t band = patch / across_, image = band / down_;
    return {image, (band - image * down_) * outputs_, (patch - band * across_) * outputs_};
  }

  Isa isa_;
  const Tensor &x_, &y_;
  const float* weights_;
  const Window& window_;
  const Epilogue& epilogue_;
  int side_;
  int64_t outputs_, down_, across_, depth_, input_stride_, sum_stride_;
};

}  // namespace

#ifndef NN2CODE_WITHOUT_WINOGRAD_WEIGHTS
const float* winograd_weights(Context& cx, const float* filter, int64_t columns, int64_t channels,
                              const float* evaluation, int side, int width, int slot) {
  const int64_t panels = ceil_div(columns, kPanel), length = channels * kPanel;
  return cx.derived(slot, [&](float* to) {
    const auto kernel = NN2CODE_PICK(cx.cpu.isa, transform_filter);
    cx.parallel_ranges(panels, length * side * side, [&](int64_t panel, int64_t end, int) {
      for (; panel < end; ++panel) {
        kernel(filter + panel * width * width * length, length, evaluation, side, width, to + panel * length,
               panels * length);
      }
    });
  });
}
#endif

void winograd(Context& cx, const Tensor& x, const float* weights, const Window& window, int side, int64_t block,
              const Epilogue& epilogue, const Tensor& y) {
  if (!y.size()) return;
  const Winograd layer(cx.cpu.isa, x, weights, window, side, block, epilogue, y);
  const int64_t patches = layer.patches(), unit = tile_kernel(cx.cpu.isa).columns, units = ceil_div(y.columns(), unit);
  const int threads = cx.threads_for(patches * layer.points() * x.columns() * y.columns() / 16);

  // Threads share out the patches while each still gets enough to repay reading all the weights.
  constexpr int64_t kFewestPatches = 18;
  int64_t blocks = ceil_div(patches, block), parts = ceil_div(y.columns(), kColumns);
  if (patches >= threads * kFewestPatches || units < threads) {
    blocks = least(round_up(blocks, threads), patches);
  } else {
    parts = least(round_up(parts, threads), units);
  }

  const Workspace workspace = cx.workspace(0, kCacheLine + layer.own_bytes());
  for (int thread = 0; thread < cx.threads(); ++thread) *reinterpret_cast<int64_t*>(workspace.own(thread)) = -1;
  cx.parallel(blocks * parts, threads, [&](int64_t task, int thread) {
    const FlushSubnormals flush;
    const int64_t index = task / parts, part = task % parts;
    const int64_t first = patches * index / blocks, count = patches * (index + 1) / blocks - first;
    const int64_t column = units * part / parts * unit, end = least(units * (part + 1) / parts * unit, y.columns());
    int64_t& transformed = *reinterpret_cast<int64_t*>(workspace.own(thread));
    float* own = reinterpret_cast<float*>(workspace.own(thread) + kCacheLine);
    if (transformed != index) layer.transform_inputs(first, count, own);
    transformed = index;
    layer.multiply(count, column, end - column, layer.weights(0, part + 1 < parts ? end : 0), own);
    layer.transform_outputs(first, count, column, end - column, own);
  });
}

}  // namespace NN2CODE_NAMESPACE
