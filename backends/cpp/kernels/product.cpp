#include "product.h"

#ifndef NN2CODE_WITHOUT_HALVES
#include "half_tile.h"
#endif

namespace NN2CODE_NAMESPACE {
namespace {

// The block of weights that a thread has unpacked. It fills a cache line at the start of the thread's memory.
struct Unpacked {
  int64_t offset, column;
};

}  // namespace

bool Matrix::is_ready() const {
#ifndef NN2CODE_WITHOUT_HALVES
  if (is_packed && dtype == float16) return half_tile_kernel().multiply;
#endif
  return is_packed && dtype == float32;
}

TileKernel Matrix::kernel(Isa isa) const {
#ifndef NN2CODE_WITHOUT_HALVES
  if (dtype == float16 && is_ready()) return half_tile_kernel();
#endif
  return tile_kernel(isa);
}

int64_t Product::own_bytes(bool all_columns) const {
  const int64_t column_bytes = taps * depth * 4, all = round_up(columns, kPanel) * column_bytes;
  const int64_t block = all_columns ? all : least(all, most(kLargestBlockBytes, kMaxTileColumns * column_bytes));
  return kCacheLine + round_up(locator_bytes, kCacheLine) + (weights.is_ready() ? 0 : block);
}

const float* Product::unpack(Isa isa, const Part& part, float* to) const {
  const int64_t offset = weights_offset(part.batch), k = taps * depth;
  if (weights.widen) {
    weights.widen(weights.data, part.first_column, round_up(part.column_count, kPanel), to);
  } else if (weights.is_packed) {
    const uint16_t* halves = static_cast<const uint16_t*>(weights.data) + offset + part.first_column * k;
    widen_weights(isa, halves, weights.dtype, round_up(part.column_count, kPanel) * k, to);
  } else {
    const float* first = static_cast<const float*>(weights.data) + offset + part.first_column * weights.column_stride;
    pack_weights(isa, first, weights.depth_stride, weights.column_stride, k, part.column_count, to);
  }
  return to;
}

void Product::prepare(Isa isa, char* own) const {
  prepare_locator(own + kCacheLine);
  float* block = reinterpret_cast<float*>(own + kCacheLine + round_up(locator_bytes, kCacheLine));
  if (!weights.is_ready()) unpack(isa, {0, 0, 0, 0, columns}, block);
}

void Product::run_rows(Isa isa, int64_t first, int64_t last, char* own) const {
  const void* block = weights.is_ready() ? weights.data : own + kCacheLine + round_up(locator_bytes, kCacheLine);
  run_part(isa, {0, first, last, 0, columns}, static_cast<const float*>(block), nullptr, own + kCacheLine);
}

void Product::run_part(Isa isa, const Part& part, const float* block, const float* next, char* own) const {
  const TileKernel kernel = weights.kernel(isa);
  const int64_t channel = first_channel(part.batch) + part.first_column;
  const int64_t tiles = ceil_div(part.last_row - part.first_row, kernel.rows);
  const bool has_tail = epilogue.has_tail();
  Tile tile;
  tile.taps = taps;
  tile.depth = depth;
  tile.weights = block;
  tile.panel_stride = taps * depth * kPanel;
  tile.bias = epilogue.biases ? epilogue.biases + channel : nullptr;
  tile.low = epilogue.low;
  tile.high = epilogue.high;
  tile.ahead = reinterpret_cast<uintptr_t>(next ? next : block);
  tile.ahead_step = next ? least(ceil_div(kCacheLine, most(tiles, 1)), kCacheLine / 4) : 0;
  // The tail of the epilogue should find what the kernel stored in the L1 cache.
  const int64_t most_repeats = has_tail ? most(2048 / (kernel.rows * part.column_count), 1) : tiles;
  for (int64_t row = part.first_row, left = tiles; left > 0; left -= tile.repeats) {
    const int count = tile_height(part.last_row - row, left, kernel.rows);
    int64_t pixels[kMaxTileRows];
    const int64_t even_rows = locate(part.batch, row, count, own, tile, pixels);
    const int64_t step = count > 1 ? pixels[1] - pixels[0] : 1;
    bool is_even = true;
    for (int r = 0; r < count; ++r) {
      tile.out[r] = out + (pixels[r] - skipped_outputs) * out_pitch + channel;
      if (epilogue.early) tile.residual[r] = epilogue.early + pixels[r] * epilogue.residual_pitch + channel;
      is_even &= pixels[r] == pixels[0] + r * step;
    }
    tile.repeats = left > 4 && even_rows >= 2 * count ? least(least(even_rows / count, left - 3), most_repeats) : 1;
    tile.out_step = count * step * out_pitch;
    tile.residual_step = count * step * epilogue.residual_pitch;
    kernel.multiply(tile, count, part.column_count);
    for (int r = 0; has_tail && r < (is_even ? 1 : count); ++r) {
      const int64_t stored = is_even ? count * tile.repeats : 1;
      epilogue.apply_tail(isa, {tile.out[r], step * out_pitch, pixels[r], step, stored, channel, part.column_count});
    }
    row += count * tile.repeats;
  }
}

void Product::run(Context& cx) const {
  if (!batches || !rows || !columns) return;
  const Isa isa = cx.cpu.isa;
  const TileKernel kernel = weights.kernel(isa);
  const int64_t k = taps * depth, row_bytes = most(k, 1) * 4;
  const int64_t cycles = batches * most(rows, 4) * round_up(columns, kPanel) * (k + 8) / 16;
  const int64_t threads = cx.threads_for(cycles);

  // A block of weights stays in the L2 cache while rows stream past it.
  const int64_t groups = ceil_div(columns, kernel.columns);
  const int64_t fitting = most(least(cx.cpu.l2_bytes / 4, kLargestBlockBytes) / (row_bytes * kernel.columns), 1);
  int64_t blocks = ceil_div(groups, fitting);

  // Threads share out the larger operand, so that each reads only a part of it. Rows count for more: they lie in the
  // cache of the thread that wrote them, from which another gets them more slowly than it streams weights.
  const int64_t wanted = ceil_div(Context::tasks_for(cycles, threads), batches), tiles = ceil_div(rows, kernel.rows);
  const int64_t row_weight = blocks == 1 && tiles >= 3 * threads ? 8 : 1;
  const bool by_rows = weights.is_ready() && (columns * taps <= rows * row_weight || groups < threads);
  if (!by_rows && threads > 1 && batches < threads) blocks = least(round_up(most(blocks, wanted / 2), threads), groups);
  int64_t chunks = by_rows ? wanted : blocks * batches % threads ? ceil_div(wanted, blocks) : 1;
  if (by_rows && blocks > 1) {
    chunks = round_up(most(chunks / 2, ceil_div(rows, most(cx.cpu.l2_bytes / 4 / (depth * 4 + 4), 96))), threads);
  }
  chunks = within(chunks, 1, tiles);

  auto part_of = [&](int64_t task) {
    const int64_t rest = task % (blocks * chunks);
    const int64_t block = by_rows ? rest % blocks : rest / chunks, chunk = by_rows ? rest / blocks : rest % chunks;
    const int64_t first = groups * block / blocks * kernel.columns;
    return Part{task / (blocks * chunks), tiles * chunk / chunks * kernel.rows,
                least(tiles * (chunk + 1) / chunks * kernel.rows, rows), first,
                least(groups * (block + 1) / blocks * kernel.columns, columns) - first};
  };
  const int halving = weights.dtype != float32;  // two such weights take the room of a float
  auto ready_block = [&](const Part& part) {
    return static_cast<const float*>(weights.data) + ((weights_offset(part.batch) + part.first_column * k) >> halving);
  };

  const Workspace workspace = cx.workspace(0, own_bytes(false));
  for (int thread = 0; thread < (threads > 1 ? cx.threads() : 1); ++thread) {
    *reinterpret_cast<Unpacked*>(workspace.own(thread)) = {-1, -1};
  }
  const int64_t tasks = batches * blocks * chunks;
  cx.parallel(tasks, static_cast<int>(threads), [&](int64_t task, int thread) {
    const FlushSubnormals flush;
    const Part part = part_of(task);
    char* own = workspace.own(thread) + kCacheLine;
    Unpacked& unpacked = *reinterpret_cast<Unpacked*>(workspace.own(thread));
    if (unpacked.column < 0) prepare_locator(own);
    const Unpacked needed = {weights_offset(part.batch), part.first_column};
    if (weights.is_ready()) {
      // After the last block come the next layer's weights.
      const float* block = ready_block(part);
      const float* next = task + 1 < tasks ? ready_block(part_of(task + 1))
                                           : block + (round_up(part.column_count, kPanel) * k >> halving);
      run_part(isa, part, block, next == block ? nullptr : next, own);
    } else {
      float* block = reinterpret_cast<float*>(own + round_up(locator_bytes, kCacheLine));
      if (unpacked.offset != needed.offset || unpacked.column != needed.column) unpack(isa, part, block);
      run_part(isa, part, block, nullptr, own);
    }
    unpacked = needed;
  });
}

}  // namespace NN2CODE_NAMESPACE
