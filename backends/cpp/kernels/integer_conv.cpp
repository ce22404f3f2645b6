#include "integer_conv.h"

#include <numeric>

#include "../runtime/tuning.h"

namespace NN2CODE_NAMESPACE {
namespace {

constexpr uintptr_t kWeightsAhead = 2048;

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
  int64_t tile_items() const { return 16 * channels + 32; }
  int64_t winograd_bytes(int64_t strip) const {
    return 32 * channels + 20 * kWinogradTiles * strip * 4 + 16 * (2 * channels * strip + kCacheLine);
  }
  int64_t row_items() const { return depth_steps() * 4 + 16; }

  // integer_rows.inl says what these mean.
  int64_t runs() const { return window.size[0] * window.size[1] * (joins_taps ? 1 : window.size[2]); }
  int64_t run_items() const { return (joins_taps ? window.size[2] : 1) * channels; }
  bool joins_runs() const { return runs() > 1 && (run_items() % 4 || !channels || uses_i8mm); }
  // Those that a line of outputs has in common with the one before.
  int64_t shared_lines() const {
    return window.size[0] == 1 && window.dilation[1] == 1 ? most(window.size[1] - window.stride[1], 0) : 0;
  }
  int64_t line_pixels(int64_t outputs) const {
    return joins_taps ? (outputs - 1) * window.stride[2] + window.size[2] : outputs;
  }
  int64_t line_items(int64_t rows) const { return line_pixels(least(rows, out.width())) * channels; }
  int64_t shared_runs() const { return runs() / window.size[1] * shared_lines(); }
  // About what each row adds to a block.
  int64_t new_items() const {
    return joins_runs() ? row_items() : (runs() - shared_runs()) * (joins_taps ? window.stride[2] : 1) * channels + 16;
  }
  // At most, for a block of up to so many rows.
  int64_t copied_items(int64_t rows) const {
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

// Weights that are only known at run time: element (k, column) of a matrix lies at these strides.
struct LooseWeights {
  const Tensor& zeros;
  int64_t depth_stride, column_stride, zeros_a_batch;
};

using RunBlock = void (*)(const IntegerProduct&, const ProductBlock&, char* own);

struct ProductKernel {
  RunBlock of_bytes, of_words, winograd;  // null where the processor has no use for one
  int64_t lanes, strip;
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
  const int64_t tiles = p.out.batch * ceil_div(p.out.size[1], 2) * ceil_div(p.out.width(), 2), strip = 2 * kernel.lanes;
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

// `locate(batch, block, spare)` fills in a block's input, weights, group and output; it may pack the weights in
// `spare`.
template <class Locate>
void run_product(Context& cx, const IntegerProduct& p, const Blocking& how, int64_t batches, bool packs,
                 Locate locate) {
  const int64_t rows = how.rows;
  if (!batches || !rows || !p.columns) return;
  const int threads = cx.threads_for(batches * (rows + 3) * how.cycles_a_row);
  const int64_t sharers = ceil_div(threads, batches), strips = ceil_div(p.columns, how.strip);
  // Threads take rows where there are enough, since a block's rows are copied once for each part of its columns.
  const bool splits_columns = rows < 48 * sharers && strips >= 2 * sharers;
  const int64_t parts = splits_columns ? sharers : 1;
  const int64_t blocks = round_up(ceil_div(rows, how.most_rows), sharers / parts);
  // Whole tiles of any height, where that leaves the threads' shares about equal.
  const int64_t multiple = blocks >= 8 * sharers && how.most_rows % kFinishedRows == 0 ? kFinishedRows : 6;
  const int64_t block_rows = least(round_up(ceil_div(rows, blocks), multiple), rows),
                spare = packs ? p.packed_bytes() : 0;
  const Workspace workspace = cx.workspace(
      0, spare + how.fixed_bytes + block_rows * how.row_bytes + p.block_items(block_rows) * how.item_bytes);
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

// A matrix as one image of one line.
Tensor as_line(const Tensor& matrix) {
  Tensor line(matrix.data, matrix.dtype, {1, matrix.rows(), matrix.columns()});
  line.pitch = matrix.pitch;
  return line;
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
  if (weights.method == IntegerMethod::winograd) how = winograd_or(how, cx, p);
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
