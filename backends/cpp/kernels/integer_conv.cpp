#include "integer_conv.h"

#include <numeric>

#include "../runtime/tuning.h"

namespace NN2CODE_NAMESPACE {
namespace {

constexpr uintptr_t kWeightsAhead = 2048;

constexpr bool kMayHaveZeroPoints =
#ifndef NN2CODE_WITHOUT_ZERO_POINTS
    true ||
#endif
    false;

// Calls `work` with a byte of the input's type.
template <class Work>
NN2CODE_INLINE void with_input_type([[maybe_unused]] bool is_signed, Work work) {
#ifndef NN2CODE_WITHOUT_INT8
  if (is_signed) work(int8_t());
#endif
#ifndef NN2CODE_WITHOUT_UINT8
  if (!is_signed) work(uint8_t());
#endif
}

// Of a square of outputs, in Winograd's method.
struct TilePlace {
  int64_t image, top, left;
};

// For each batch or group, (rows, depth) times (depth, columns). A row is the window of one output pixel.
struct IntegerProduct {
  Window window;
  Extent in, out;
  const Tensor& y;
  const Rescale& rescale;
  const void* input_end;
  int64_t input_pitch, channels, depth, columns;
  int32_t zero;
  bool is_signed, is_pointwise, has_zero_points = true, seldom_saturates = false, uses_i8mm;
  bool runs_backwards = false;
  bool joins_taps;  // those of one line of the window are one run

  IntegerProduct(const Cpu& cpu, const Tensor& x, int32_t x_zero, const Window& w, int64_t groups, const Rescale& then,
                 const Tensor& result)
      : window(w),
        in(x),
        out(result),
        y(result),
        rescale(then),
        input_end(x.as<char>() + most(x.rows() - 1, 0) * x.pitch + x.columns()),
        input_pitch(x.pitch),
        channels(x.columns() / groups),
        depth(channels * w.taps()),
        columns(result.columns() / groups),
        zero(x_zero),
        is_signed(x.dtype == int8),
        is_pointwise(w.taps() == 1),
        uses_i8mm(cpu.has_i8mm),
        joins_taps(w.dilation[2] == 1 && w.stride[2] <= w.size[2]) {
    for (int axis = 0; axis < 3; ++axis)
      is_pointwise &= w.stride[axis] == 1 && w.before[axis] == 0 && in.size[axis] == out.size[axis];
  }

  // A step of the product takes four bytes of the depth.
  int64_t depth_steps() const { return most(depth + 3, 4) / 4; }
  int64_t padded_columns() const { return (columns + 15) / 16 * 16; }
  int64_t packed_bytes() const { return round_up(padded_columns() * (depth_steps() * 4 + 5), kCacheLine); }
  int64_t strip_bytes(int64_t strip) const {
    return round_up(depth_steps() * 8 * least(strip, padded_columns()), kCacheLine);
  }
  int64_t places_bytes() const { return round_up(depth_steps() * 8, kCacheLine); }
  int64_t tiles(int64_t side) const { return out.batch * ceil_div(out.size[1], side) * ceil_div(out.width(), side); }
  NN2CODE_INLINE TilePlace place_of(int64_t tile, int64_t side) const {
    const int64_t across = (out.width() + side - 1) / side, down = (out.size[1] + side - 1) / side,
                  line = tile / across;
    return {line / down, line % down * side, tile % across * side};
  }
  int64_t tile_items() const { return 16 * channels + 32; }
  int64_t winograd_bytes(int64_t strip) const {
    return 32 * channels + 20 * kWinogradTiles * strip * 4 + 16 * (2 * channels * strip + kCacheLine);
  }
  int64_t row_items() const { return depth_steps() * 4 + 16; }

  // integer_rows.inl says what these mean.
  int64_t runs() const { return window.size[0] * window.size[1] * (joins_taps ? 1 : window.size[2]); }
  int64_t run_items() const { return (joins_taps ? window.size[2] : 1) * channels; }
  NN2CODE_NOINLINE bool joins_runs() const { return runs() > 1 && (run_items() % 4 || !channels || uses_i8mm); }
  // Those that a line of outputs has in common with the one before.
  int64_t shared_lines() const {
    return window.size[0] == 1 && window.dilation[1] == 1 ? most(window.size[1] - window.stride[1], 0) : 0;
  }
  int64_t line_pixels(int64_t outputs) const {
    return joins_taps ? (outputs - 1) * window.stride[2] + window.size[2] : outputs;
  }
  NN2CODE_NOINLINE int64_t line_items(int64_t rows) const { return line_pixels(least(rows, out.width())) * channels; }
  int64_t shared_runs() const { return runs() / window.size[1] * shared_lines(); }
  // About what each row adds to a block.
  int64_t new_items() const {
    return joins_runs() ? row_items() : (runs() - shared_runs()) * (joins_taps ? window.stride[2] : 1) * channels + 16;
  }
  // At most, for a block of up to so many rows.
  NN2CODE_NOINLINE int64_t copied_items(int64_t rows) const {
    if (is_pointwise) return round_up(rows * depth + kSpareItems, kCacheLine);
    const int64_t lines = least(ceil_div(rows - 1, out.width()) + 1, out.lines());
    const int64_t images = least(ceil_div(lines - 1, out.size[1]) + 1, out.batch * out.size[0]);
    const int64_t copies = most(lines * (runs() - shared_runs()) + images * shared_runs(), least(lines, 2) * runs());
    return round_up(copies * line_items(rows) + kSpareItems, kCacheLine);
  }
  int64_t block_items(int64_t rows) const { return copied_items(rows) + joins_runs() * rows * row_items(); }
};

struct ProductBlock {
  const void* input;
  const int8_t* weights;
  int64_t group, output;  // `output` is where the first row's first column goes
  int64_t first_row, rows, first_column, end_column;
};

template <class Item>
NN2CODE_NOINLINE void write_starts(const Item* first, int64_t step, int64_t count, const Item** starts) {
  int64_t r = 0;
  for (; r + 4 <= count; r += 4) {
    NN2CODE_UNROLL
    for (int i = 0; i < 4; ++i) starts[r + i] = first + (r + i) * step;
  }
  for (; r < count; ++r) starts[r] = first + r * step;
}

// Has `copy_lines` of integer_rows.inl copy what a block reads, and notes where each row starts.
template <class Item, class Copy>
NN2CODE_NOINLINE void lay_out_lines(const IntegerProduct& p, const ProductBlock& block, Copy copy_lines, Item blank,
                                    const Item** starts, Item* to) {
  const Window& w = p.window;
  const int64_t width = p.out.width(), height = p.out.size[1], line_items = p.line_items(block.rows);
  const int64_t taps = p.joins_taps ? 1 : w.size[2], row_step = (p.joins_taps ? w.stride[2] : 1) * p.channels;
  const bool takes_whole_lines = width <= block.rows, takes_bands = takes_whole_lines && p.shared_lines();
  Item padding[kSpareItems];
  for (Item& item : padding) item = blank;

  const int64_t line = block.first_row / width, plane = line / height;
  int64_t column = block.first_row % width, y = line % height, z = plane % p.out.size[0], image = plane / p.out.size[0];
  for (int64_t left = block.rows; left > 0;) {
    const int64_t band = takes_bands ? least(ceil_div(column + left, width), height - y) : 1;
    const int64_t lines = (band - 1) * w.stride[1] + w.size[1], first = takes_whole_lines ? 0 : column;
    const int64_t outputs = takes_whole_lines ? width : least(left, width - column);
    const char* x = static_cast<const char*>(block.input) + p.in.line(image, 0, 0) * p.in.width() * p.input_pitch;
    for (int64_t i = 0; i < band; ++i, column = 0) {
      const int64_t some = least(left, width - column);
      write_starts<Item>(to + i * w.stride[1] * taps * line_items + (column - first) * row_step, row_step, some,
                         starts);
      starts += some, left -= some;
    }
    for (int64_t i = 0; i < w.size[0]; ++i, to += lines * taps * line_items) {
      // A copy may write beyond its line, so several taps go line by line.
      for (int64_t j = 0; j < (taps > 1 ? lines : 1); ++j) {
        for (int64_t tap = 0; tap < taps; ++tap) {
          copy_lines(p, x, w.source(0, z, i), w.source(1, y, j), taps > 1 ? 1 : lines, first, outputs, tap, padding,
                     to + (j * taps + tap) * line_items, line_items);
        }
      }
    }
    if ((y += band) == height) y = 0, ++z;
    if (z == p.out.size[0]) z = 0, ++image;
  }
}

// The input pixels under a tile.
template <class T, int Side>
NN2CODE_INLINE void locate_pixels(const IntegerProduct& p, const ProductBlock& block, TilePlace at, const T* padding,
                                  int64_t pitch, const T* (&pixels)[Side][Side]) {
  const int64_t top = p.window.source(1, at.top), left = p.window.source(2, at.left);
  for (int i = 0; i < Side; ++i) {
    const int64_t first = p.in.line(at.image, 0, top + i) * p.in.width() + left;
    const bool has_line = p.in.holds(1, top + i);
    NN2CODE_UNROLL
    for (int j = 0; j < Side; ++j) {
      pixels[i][j] =
          has_line && p.in.holds(2, left + j) ? static_cast<const T*>(block.input) + (first + j) * pitch : padding;
    }
  }
}

// Weights that are only known at run time: element (k, column) of a matrix lies at these strides.
struct LooseWeights {
  const Tensor& zeros;
  int64_t depth_stride, column_stride, zeros_a_batch;
};

using RunBlock = void (*)(const IntegerProduct&, const ProductBlock&, char* own);

struct ProductKernel {
  RunBlock of_bytes, of_words, winograd, wide_winograd;  // null where the processor has no use for one
  int64_t lanes, strip, word_rows;                       // the last are those of a tile of 16-bit products
};

struct IntegerDepthwise {
  const Window& window;
  Extent in, out;
  const Tensor &x, &y;
  const Rescale& rescale;
  const int8_t* weights;
  const void* input_end;
  int32_t zero;
  int64_t pairs;       // of taps on one line
  int64_t entry_step;  // pixels from one entry of the ring to the next
  int64_t pixel_entries, pair_entries, ring_lines, tile_width;

  int64_t entries(int64_t outputs) const { return (outputs - 1) * pixel_entries + (pairs - 1) * pair_entries + 1; }
};

struct DepthwiseTile {
  int64_t image, top, height, left, width;
  int64_t entries, low, high;  // entries `low` up to `high` have both pixels inside the line
};

struct DepthwiseKernel {
  using Run = void (*)(const IntegerDepthwise&, const DepthwiseTile&, int64_t channel, int64_t end, char* own);
  Run run;
  int64_t strip;
};

}  // namespace
}  // namespace NN2CODE_NAMESPACE

#define NN2CODE_KERNELS "../kernels/integer_conv.inl"
#include "../simd/each_integer_isa.h"

namespace NN2CODE_NAMESPACE {
namespace {

// How a product is cut into blocks. A thread needs `fixed_bytes`, `row_bytes` for each row of a block, and `item_bytes`
// for each of its items.
struct Blocking {
  RunBlock run;
  int64_t rows, most_rows, strip, fixed_bytes, row_bytes, item_bytes, cycles_a_row;
  int64_t tile_rows = 6;
};

Blocking direct(const Context& cx, const IntegerProduct& p, int64_t rows) {
  const ProductKernel kernel = NN2CODE_PICK_INTEGERS(cx.cpu, kProductKernel);
  const bool of_bytes = !kernel.of_words || (kernel.of_bytes && p.seldom_saturates && rows > 2);
  // Few weights are not worth a start for each block, and many would come from memory for each. Between those, short
  // blocks keep the results in the cache from one strip to the next.
  const int64_t weights = p.depth * p.columns, fitting = kBlockItems / p.new_items() / kFinishedRows * kFinishedRows;
  const int64_t most_rows =
      weights <= kSmallIntegerWeights || weights >= kLargeIntegerWeights
          ? kMostBlockRows
          : within(fitting, kFewestBlockRows, p.columns <= kWidestStrip ? kMostBlockRows : kUsualBlockRows);
  const int64_t fixed = (kFinishedRows * kWidestStrip + 3 * kMostBlockRows) * 4 + p.places_bytes() +
                        p.strip_bytes(kernel.of_words || p.uses_i8mm ? kernel.strip : 16);
  const int64_t cycles = p.padded_columns() * (p.depth * (kernel.of_words ? 2 : 1) + 40) / (6 * kernel.lanes);
  return {of_bytes ? kernel.of_bytes : kernel.of_words,
          rows,
          most_rows,
          kernel.strip,
          fixed,
          p.uses_i8mm ? p.row_items() : 0,
          of_bytes ? 1 : 2,
          cycles + 1};
}

#ifndef NN2CODE_WITHOUT_WINOGRAD
Blocking winograd_or(const Blocking& direct, const Context& cx, const IntegerProduct& p) {
  const ProductKernel kernel = NN2CODE_PICK_INTEGERS(cx.cpu, kProductKernel);
  const int64_t tiles = p.tiles(2), strip = 2 * kernel.lanes;
  if (!kernel.winograd || p.channels % strip || tiles < kWinogradTiles) return direct;
  return {kernel.winograd,
          tiles,
          kMostWinogradTiles,
          strip,
          p.winograd_bytes(strip),
          p.tile_items() * 2,
          0,
          6 * p.channels * p.columns / kernel.lanes};
}
#endif

#ifndef NN2CODE_WITHOUT_WIDE_WINOGRAD
Blocking wide_winograd_or(const Blocking& other, const Context& cx, const IntegerProduct& p) {
  const ProductKernel kernel = NN2CODE_PICK_INTEGERS(cx.cpu, kProductKernel);
  const int64_t tiles = p.tiles(4), strip = 2 * kernel.lanes;
  // The transforms have to be repaid by more where bytes are multiplied at twice the speed.
  const bool is_enough =
      cx.cpu.has_dot_product
          ? tiles >= kFewestDotTiles && p.channels * p.columns >= kWideRepayment * (p.channels + p.columns)
          : tiles >= kFewestWideTiles;
  if (!kernel.wide_winograd || !is_enough || least(p.channels, p.columns) < strip || 3 * tiles > p.tiles(2))
    return other;
  return {kernel.wide_winograd,
          tiles,
          kMostWideTiles / kernel.word_rows * kernel.word_rows,
          strip,
          16 * kFinishedRows * strip + 24 * p.channels * strip + (12 + 36 * 4) * kCacheLine,
          36 * (4 * strip + 2 * p.channels),
          0,
          9 * p.channels * p.columns / kernel.lanes,
          kernel.word_rows};
}
#endif

// `locate(batch, block, spare)` fills in a block's input, weights, group and output; it may pack the weights in
// `spare`.
template <class Locate>
void run_product(Context& cx, const IntegerProduct& p, const Blocking& how, int64_t batches, bool packs,
                 Locate locate) {
  const int64_t rows = how.rows;
  if (!batches || !rows || !p.columns) return;
  const int threads = cx.threads_for(batches * (rows + 3) * how.cycles_a_row);
  const int64_t spare = packs ? p.packed_bytes() : 0;
  const auto workspace_for = [&](int64_t count) {
    return cx.workspace(0, spare + how.fixed_bytes + count * how.row_bytes + p.block_items(count) * how.item_bytes);
  };
  if (threads == 1 && batches == 1 && rows <= how.most_rows) {  // the divisions below would count in a tiny layer
    char* own = workspace_for(rows).own(0);
    ProductBlock block = {nullptr, nullptr, 0, 0, 0, rows, 0, p.columns};
    locate(0, block, reinterpret_cast<int8_t*>(own));
    return how.run(p, block, own + spare);
  }
  const int64_t sharers = ceil_div(threads, batches), strips = ceil_div(p.columns, how.strip);
  // Threads take rows where there are enough, since a block's rows are copied once for each part of its columns.
  const bool splits_columns = rows < 48 * sharers && strips >= 2 * sharers;
  const int64_t parts = splits_columns ? sharers : 1;
  const int64_t blocks = round_up(ceil_div(rows, how.most_rows), sharers / parts);
  // Whole tiles of any height, where that leaves the threads' shares about equal.
  const int64_t multiple = blocks >= 8 * sharers && how.most_rows % kFinishedRows == 0 ? kFinishedRows : how.tile_rows;
  const int64_t block_rows = least(round_up(ceil_div(rows, blocks), multiple), rows);
  const Workspace workspace = workspace_for(block_rows);
  // Weights that are packed here are packed once for each task, so a task then takes a whole share of the blocks.
  const int64_t used = ceil_div(rows, block_rows);
  const int64_t runs = packs ? sharers / parts : least(used, threads > 1 ? 8 * sharers : 1);
  cx.parallel(batches * runs * parts, threads, [&](int64_t task, int thread) {
    const int64_t part = task % parts, run = task / parts % runs;
    ProductBlock block = {};
    locate(task / parts / runs, block, reinterpret_cast<int8_t*>(workspace.own(thread)));
    block.first_column = strips * part / parts * how.strip;
    block.end_column = least(strips * (part + 1) / parts * how.strip, p.columns);
    for (int64_t i = used * run / runs; i < used * (run + 1) / runs; ++i) {
      block.first_row = i * block_rows;
      block.rows = least(block_rows, rows - block.first_row);
      how.run(p, block, workspace.own(thread) + spare);
    }
  });
}

}  // namespace

inline namespace NN2CODE_VARIANT {

void integer_conv(Context& cx, const Tensor& x, int32_t zero, PackedBytes weights, const Window& window, int64_t groups,
                  const Rescale& rescale, const Tensor& y) {
  IntegerProduct p(cx.cpu, x, zero, window, groups, rescale, y);
  p.has_zero_points = weights.has_zero_points, p.seldom_saturates = weights.method == IntegerMethod::bytes;
  // In a loop, a few rows start with the weights that the last trip left in the cache.
  p.runs_backwards = cx.is_odd_trip && y.rows() <= kFewIntegerRows;
  Blocking how = direct(cx, p, y.rows());
#ifndef NN2CODE_WITHOUT_WINOGRAD
  if (weights.method >= IntegerMethod::winograd) how = winograd_or(how, cx, p);
#endif
#ifndef NN2CODE_WITHOUT_WIDE_WINOGRAD
  if (weights.method == IntegerMethod::wide_winograd) how = wide_winograd_or(how, cx, p);
#endif
  run_product(cx, p, how, groups, false, [&](int64_t group, ProductBlock& block, int8_t*) {
    block.input = x.as<char>() + group * p.channels, block.weights = weights.data + group * p.packed_bytes();
    block.group = group, block.output = group * p.columns;
  });
}

void integer_matmul(Context& cx, const Tensor& a, int32_t zero, PackedBytes weights, const Rescale& rescale,
                    const Tensor& y) {
  integer_conv(cx, as_line(a), zero, weights, Window({1}), 1, rescale, as_line(y));
}

#ifndef NN2CODE_WITHOUT_RUN_TIME_WEIGHTS
void integer_conv(Context& cx, const Tensor& x, int32_t zero, const Tensor& weights, const Tensor& zeros,
                  const Window& window, int64_t groups, const Rescale& rescale, const Tensor& y) {
  const IntegerProduct p(cx.cpu, x, zero, window, groups, rescale, y);
  run_product(cx, p, direct(cx, p, y.rows()), groups, true, [&](int64_t group, ProductBlock& block, int8_t* spare) {
    NN2CODE_PICK_INTEGERS(cx.cpu, pack_weights)(p, weights.as<uint8_t>() + group * p.columns * p.depth,
                                                {zeros, 1, p.depth, p.columns}, group, spare);
    block.input = x.as<char>() + group * p.channels, block.weights = spare;
    block.group = group, block.output = group * p.columns;
  });
}

void integer_matmul(Context& cx, const Tensor& a, int32_t zero, const Strided& b, const Tensor& zeros,
                    const Rescale& rescale, const Tensor& y) {
  const Tensor result = as_line(y);
  IntegerProduct p(cx.cpu, as_line(a), zero, Window({1}), 1, rescale, result);
  p.is_pointwise = true;
  const int axes = b.rank - 2;
  const int64_t rows = axes ? y.dim(axes) : y.rows();
  const Strided left(a), grid(y);
  run_product(cx, p, direct(cx, p, rows), y.count(0, axes), true,
              [&](int64_t batch, ProductBlock& block, int8_t* spare) {
                const uint8_t* matrix = reinterpret_cast<const uint8_t*>(b.data) + b.offset(batch, axes, grid);
                NN2CODE_PICK_INTEGERS(cx.cpu, pack_weights)(p, matrix, {zeros, b.strides[axes], b.strides[axes + 1], 0},
                                                            batch, spare);
                block.input = left.data + left.offset(batch, axes, grid), block.weights = spare,
                block.output = batch * rows * y.pitch;
              });
}
#endif

#ifndef NN2CODE_WITHOUT_DEPTHWISE
void integer_depthwise(Context& cx, const Tensor& x, int32_t zero, const int8_t* weights, const Window& w,
                       const Rescale& rescale, const Tensor& y) {
  if (!y.size()) return;
  const DepthwiseKernel kernel = NN2CODE_PICK_INTEGERS(cx.cpu, kDepthwiseKernel);
  const Extent in(x), out(y);
  const int64_t pairs = (w.size[2] + 1) / 2, step = pairs > 1 ? std::gcd(w.stride[2], 2 * w.dilation[2]) : w.stride[2];
  const int64_t across = ceil_div(out.width(), kWidestTile), strips = ceil_div(y.columns(), kernel.strip);
  const IntegerDepthwise p = {w,
                              in,
                              out,
                              x,
                              y,
                              rescale,
                              weights,
                              x.as<char>() + most(x.rows() - 1, 0) * x.pitch + x.columns(),
                              zero,
                              pairs,
                              step,
                              w.stride[2] / step,
                              2 * w.dilation[2] / step,
                              (w.size[1] - 1) * w.dilation[1] + 1,
                              ceil_div(out.width(), across)};
  const int threads = cx.threads_for(y.size() * (w.taps() + 10) / kernel.strip);
  // A tile's input stays in the cache from one strip of channels to the next.
  const int64_t line_bytes = p.tile_width * (w.stride[1] * w.stride[2] * x.pitch + y.pitch);
  int64_t down = ceil_div(out.size[1], most(cx.cpu.l2_bytes / 2 / line_bytes, 2 * p.ring_lines));
  if (out.size[1] >= 2 * p.ring_lines * threads || strips < threads) down = least(round_up(down, threads), out.size[1]);
  const int64_t taps = w.size[1] * pairs,
                entries = kFinishedPixels + taps + p.ring_lines * p.entries(round_up(p.tile_width, 4));
  const Workspace workspace = cx.workspace(0, entries * kernel.strip * 4 + taps * 8);
  const int64_t items = out.batch * down * across * strips, tasks = least(items, threads > 1 ? 4 * threads : 1);
  cx.parallel(tasks, threads, [&](int64_t task, int thread) {
    for (int64_t item = items * task / tasks, end = items * (task + 1) / tasks; item < end;) {
      const int64_t index = item / strips, strip = item % strips, count = least(strips - strip, end - item),
                    band = index / across % down;
      DepthwiseTile tile;
      tile.image = index / across / down;
      tile.top = out.size[1] * band / down, tile.height = out.size[1] * (band + 1) / down - tile.top;
      tile.left = index % across * p.tile_width, tile.width = least(p.tile_width, out.width() - tile.left);
      const int64_t first = w.source(2, tile.left);
      tile.entries = p.entries(tile.width), tile.low = within(ceil_div(-first, step), 0, tile.entries);
      tile.high = within(ceil_div(in.width() - w.dilation[2] - first, step), tile.low, tile.entries);
      kernel.run(p, tile, strip * kernel.strip, least((strip + count) * kernel.strip, y.columns()),
                 workspace.own(thread));
      item += count;
    }
  });
}
#endif

}  // namespace NN2CODE_VARIANT
}  // namespace NN2CODE_NAMESPACE
