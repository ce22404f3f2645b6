#include "winograd.h"

#include <utility>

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

// Rows, spread evenly over the fewest tiles.
struct Spread {
  int64_t tiles, height, taller, others;

  Spread(int64_t rows, int64_t most_rows)
      : tiles(ceil_div(rows, most_rows)), height(rows / tiles), taller(rows % tiles), others(tiles - taller) {}
};

class Winograd {
 public:
  Winograd(Isa isa, const Tensor& x, const Packed& weights, const Window& window, int side, int64_t block,
           const Epilogue& epilogue, const Tensor& y)
      : isa_(isa),
        kernel_(tile_kernel(isa)),
        x_(x),
        y_(y),
        weights_(weights),
        window_(window),
        epilogue_(epilogue),
        side_(side),
        taps_(window.taps()),
        outputs_(side + 1 - window.size[2]),
        down_(ceil_div(y.dim(1), outputs_)),
        across_(ceil_div(y.dim(2), outputs_)),
        depth_(round_up(x.columns(), kPanel)),
        // An odd cache line between the points keeps them from sharing a cache set.
        input_stride_(block * depth_ + kPanel),
        sum_stride_(block * kColumns + kPanel),
        piece_(ceil_div(x.columns(), ceil_div(x.columns(), kWinogradChannels))) {}

  int64_t patches() const { return y_.dim(0) * down_ * across_; }
  int64_t points() const { return side_ * side_; }
  int64_t own_bytes() const {
    const int64_t widened = weights_.dtype == float32 ? 0 : piece_ * taps_ * kPanel;
    return (patch_floats() + 2 * side_ * (piece_ * kColumns + kPanel) + widened) * 4;
  }
  int64_t shared_bytes() const { return points() * shared_stride() * 4; }

  void transform_panel(int64_t panel, float* shared, float* own) const {
    for (int64_t channel = 0; channel < x_.columns(); channel += piece_) {
      for (int pair = 0; pair < side_ / 2; ++pair) {
        float* to = shared + 2 * pair * side_ * shared_stride() + (panel * x_.columns() + channel) * kPanel;
        transform_weights(panel, channel, pair, to, shared_stride(), own);
      }
    }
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

  // With weights that are transformed already. Those from the column `next` on are fetched at the end.
  void multiply_shared(int64_t count, int64_t column, int64_t columns, int64_t next, const float* shared,
                       float* own) const {
    const Spread spread(count, kernel_.rows);
    Tile tile;
    tile.depth = x_.columns();
    tile.ahead_step = least(ceil_div(kCacheLine, spread.tiles), kCacheLine / 4);
    for (int index = 0; index < points(); ++index) {
      tile.weights = shared + index * shared_stride() + column * tile.depth;
      const float* ahead = index + 1 < points() ? tile.weights + shared_stride() : shared + next * tile.depth;
      tile.ahead = reinterpret_cast<uintptr_t>(ahead);
      multiply_point(tile, index, 0, spread, columns, own);
    }
  }

  void multiply(int64_t count, int64_t column, int64_t columns, int64_t next, float* own) const {
    const int64_t first_panel = column / kPanel, panels = ceil_div(columns, kPanel),
                  stride = piece_ * kColumns + kPanel;
    const int64_t channel_bytes = taps_ * kPanel * size_of(weights_.dtype);
    float* transformed = own + patch_floats();
    const Spread spread(count, kernel_.rows);
    Tile tile;
    tile.ahead_step = ceil_div(channel_bytes, points() * spread.tiles);
    for (int64_t channel = 0; channel < x_.columns(); channel += piece_) {
      tile.depth = least(piece_, x_.columns() - channel);
      const bool is_last = channel + piece_ >= x_.columns();
      for (int index = 0; index < points(); ++index) {
        const int pair = index / (2 * side_), place = index - pair * 2 * side_;
        for (int64_t i = 0; !place && i < panels; ++i)
          transform_weights(first_panel + i, channel, pair, transformed + i * tile.depth * kPanel, stride, own);
        // Each point fetches its share of the next piece.
        const int64_t share = index * panels * piece_ / points(), panel = share / piece_;
        tile.ahead = is_last ? address(next / kPanel + panel, share % piece_)
                             : address(first_panel + panel, channel + piece_ + share % piece_);
        tile.weights = transformed + place * stride;
        multiply_point(tile, index, channel, spread, columns, own);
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

  int64_t patch_floats() const { return points() * (input_stride_ + sum_stride_) + depth_ + kColumns; }
  int64_t shared_stride() const { return round_up(y_.columns(), kPanel) * x_.columns() + kPanel; }
  uintptr_t address(int64_t panel, int64_t channel) const {
    return reinterpret_cast<uintptr_t>(weights_.data) +
           (panel * x_.columns() + channel) * taps_ * kPanel * size_of(weights_.dtype);
  }

  // The piece of a panel that starts at `channel`.
  void transform_weights(int64_t panel, int64_t channel, int pair, float* to, int64_t stride, float* own) const {
    const int64_t channels = least(piece_, x_.columns() - channel);
    const float* from = reinterpret_cast<const float*>(address(panel, channel));
    if (weights_.dtype != float32) {
      float* widened = own + patch_floats() + 2 * side_ * (piece_ * kColumns + kPanel);
      widen_weights(isa_, from, weights_.dtype, channels * taps_ * kPanel, widened);
      from = widened;
    }
    NN2CODE_PICK(isa_, weight_kernel)(side_, window_.size[2])(from, channels, pair, to, stride);
  }

  // Adds the products of `tile.depth` channels to a point's sums. `index` counts points in the order of the weights,
  // where the column of infinity comes second.
  void multiply_point(Tile& tile, int index, int64_t channel, const Spread& spread, int64_t columns, float* own) const {
    const int64_t point = index < side_ ? index : index < 2 * side_ ? index + side_ * (side_ - 2) : index - side_;
    const float* inputs = own + point * input_stride_ + channel;
    float* sums = own + points() * input_stride_ + point * sum_stride_;
    const float* rows[kMaxTileRows];
    tile.rows = rows;
    tile.panel_stride = tile.depth * kPanel;
    // Tiles of two heights, each in one call.
    int64_t row = 0;
    for (const auto& [height, repeats] :
         {std::pair(spread.height + 1, spread.taller), {spread.height, spread.others}}) {
      if (!repeats) continue;
      for (int r = 0; r < height; ++r) {
        rows[r] = inputs + (row + r) * depth_, tile.out[r] = sums + (row + r) * kColumns;
        tile.residual[r] = channel ? tile.out[r] : nullptr;
      }
      tile.repeats = repeats, tile.row_step = height * depth_;
      tile.out_step = tile.residual_step = height * kColumns;
      kernel_.multiply(tile, static_cast<int>(height), round_up(columns, kernel_.lanes));
      row += height * repeats;
    }
  }

  Corner corner(int64_t patch) const {
    const int64_t band = patch / across_, image = band / down_;
    return {image, (band - image * down_) * outputs_, (patch - band * across_) * outputs_};
  }

  Isa isa_;
  TileKernel kernel_;
  const Tensor &x_, &y_;
  Packed weights_;
  const Window& window_;
  const Epilogue& epilogue_;
  int side_;
  int64_t taps_, outputs_, down_, across_, depth_, input_stride_, sum_stride_;
  int64_t piece_;  // the input channels whose weights are transformed together
};

}  // namespace

void winograd(Context& cx, const Tensor& x, const Packed& weights, const Window& window, int side, int64_t block,
              bool shares_weights, const Epilogue& epilogue, const Tensor& y) {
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

  const Workspace workspace = cx.workspace(shares_weights ? layer.shared_bytes() : 0, kCacheLine + layer.own_bytes());
  float* shared = reinterpret_cast<float*>(workspace.shared);
  auto own_floats = [&](int thread) { return reinterpret_cast<float*>(workspace.own(thread) + kCacheLine); };
  if (shares_weights) {
    cx.parallel(ceil_div(y.columns(), kPanel), threads, [&](int64_t panel, int thread) {
      const FlushSubnormals flush;
      layer.transform_panel(panel, shared, own_floats(thread));
    });
  }
  for (int thread = 0; thread < cx.threads(); ++thread) *reinterpret_cast<int64_t*>(workspace.own(thread)) = -1;
  cx.parallel(blocks * parts, threads, [&](int64_t task, int thread) {
    const FlushSubnormals flush;
    const int64_t index = task / parts, part = task % parts;
    const int64_t first = patches * index / blocks, count = patches * (index + 1) / blocks - first;
    const int64_t column = units * part / parts * unit, end = least(units * (part + 1) / parts * unit, y.columns());
    int64_t& transformed = *reinterpret_cast<int64_t*>(workspace.own(thread));
    float* own = own_floats(thread);
    if (transformed != index) layer.transform_inputs(first, count, own);
    transformed = index;
    // After the last columns come the next block's first, or the next layer's weights.
    const int64_t next = part + 1 < parts ? end : index + 1 < blocks || shares_weights ? 0 : round_up(end, kPanel);
    if (shares_weights) {
      layer.multiply_shared(count, column, end - column, next, shared, own);
    } else {
      layer.multiply(count, column, end - column, next, own);
    }
    layer.transform_outputs(first, count, column, end - column, own);
  });
}

}  // namespace NN2CODE_NAMESPACE
