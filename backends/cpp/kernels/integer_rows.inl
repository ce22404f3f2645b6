// Lays out the windows of a block's rows as the items that `dot` takes: bytes, or int16.
//
// The input's lines are copied one after another, with their padding filled in. There the windows overlap as they do in
// the image, and a row is one run of items at the same place in each of several neighbouring lines.

// What turns a byte of type T into an item.
template <class Item, class T>
constexpr int kItemOffset = sizeof(Item) == 2 || std::is_same_v<T, Item> ? 0
                            : std::is_signed_v<T>                        ? 128
                                                                         : -128;

template <class Item, class T>
NN2CODE_INLINE void copy_16(const T* from, Item* to) {
  if constexpr (sizeof(Item) == 2) {
    widen_16(from, to);
  } else {
    uint8_t copy[16];
    std::memcpy(copy, from, 16);
    for (uint8_t& byte : copy) byte ^= kItemOffset<Item, T> & 128;
    std::memcpy(to, copy, 16);
  }
}

// May write `kSpareItems` too many. Reads nothing from `end` on.
template <class Item, class T>
NN2CODE_INLINE void copy_run(const T* from, int64_t count, const T* end, Item* to) {
  constexpr int kAtOnce = sizeof(Item) == 1 ? kBytes : 16;
  int64_t i = 0;
  for (const int64_t safe = least(count, end - from - kAtOnce + 1); i < safe; i += kAtOnce) {
    if constexpr (sizeof(Item) == 1) {
      store(to + i, load_bytes(from + i) ^ bytes(kItemOffset<Item, T>));
    } else {
      widen_16(from + i, to + i);
    }
  }
  for (; i < count; ++i) to[i] = static_cast<Item>(from[i] + kItemOffset<Item, T>);
}

// `count` runs that are `step` apart become one.
template <class Item, class T>
NN2CODE_NOINLINE void copy_runs(const T* from, int64_t step, int64_t count, int64_t run, const T* end, Item* to) {
  int64_t i = 0;
  for (; run <= 16 && i < count && end - from - i * step >= 16; ++i) copy_16(from + i * step, to + i * run);
  for (; i < count; ++i) copy_run(from + i * step, run, end, to + i * run);
}

template <class Item>
NN2CODE_INLINE void fill_run(Bytes padding, int64_t count, Item* to) {
  for (int64_t i = 0; i < count; i += kBytes / sizeof(Item)) store(to + i, padding);
}

// The pixels that some neighbouring outputs take from each line: `low` up to `high` of them lie inside it.
struct Span {
  int64_t first, step, low, high, pixels;
};

NN2CODE_INLINE Span span_of(const IntegerProduct& p, int64_t column, int64_t count, int64_t tap) {
  const int64_t first = p.window.source(2, column, tap), room = p.in.width() - first, pixels = p.line_pixels(count);
  const int64_t step = p.joins_taps ? 1 : p.window.stride[2];
  const int64_t low = within(step == 1 ? -first : ceil_div(-first, step), 0, pixels);
  return {first, step, low, within(step == 1 ? room : ceil_div(room, step), low, pixels), pixels};
}

// `line` is null in the padding.
template <class Item, class T>
NN2CODE_INLINE void copy_line(const T* line, const Span span, int64_t channels, int64_t pitch, const T* end,
                              Bytes padding, Item* to) {
  if (!line || span.low == span.high) return fill_run(padding, span.pixels * channels, to);
  const T* from = line + (span.first + span.low * span.step) * pitch;
  fill_run(padding, span.low * channels, to);
  if (span.step * pitch == channels) {
    copy_run(from, (span.high - span.low) * channels, end, to + span.low * channels);
  } else {
    copy_runs(from, span.step * pitch, span.high - span.low, channels, end, to + span.low * channels);
  }
  fill_run(padding, (span.pixels - span.high) * channels, to + span.high * channels);
}

// A row's items are `runs` runs of `run_items`, which are `apart`, from its start on.
template <class Item>
struct Rows {
  const Item* const* starts;
  int64_t runs, run_items, apart;
};

// In one turn of the product's loop. An engine for WebAssembly does all the loads of a turn first, so four would spill.
constexpr int kPlaceItems = kIsa == Isa::simd128 ? 2 : 4;

// Where the items of each turn lie in a row.
template <class Item>
NN2CODE_INLINE void write_places(const Rows<Item> rows, int32_t* places) {
  for (int64_t run = 0; run < rows.runs; ++run) {
    for (int64_t i = 0; i < rows.run_items; i += kPlaceItems) *places++ = static_cast<int32_t>(run * rows.apart + i);
  }
}

// Puts each row's runs side by side, for where a step of the product would straddle two.
template <class Item>
NN2CODE_NOINLINE void join_runs(const Rows<Item> rows, int64_t count, const Item** starts, int64_t stride, Item* to) {
  constexpr int64_t kAtOnce = 16;
  for (int64_t run = 0; run < rows.runs; ++run) {
    for (int64_t i = 0; i < rows.run_items; i += kAtOnce) {
      const int64_t offset = run * rows.apart + i;
      Item* part = to + run * rows.run_items + i;
      for (int64_t r = 0; r < count; ++r) std::memcpy(part + r * stride, starts[r] + offset, kAtOnce * sizeof(Item));
    }
  }
  for (int64_t r = 0; r < count; ++r) starts[r] = to + r * stride;
}

template <class Item, class T>
void lay_out_pixels(const IntegerProduct& p, const ProductBlock& block, const Item** starts, Item* to) {
  const int64_t pitch = p.input_pitch, count = block.rows;
  const T *x = static_cast<const T*>(block.input) + block.first_row * pitch, *end = static_cast<const T*>(p.input_end);
  const bool stays = std::is_same_v<T, Item> && p.depth == 4 * p.depth_steps(), is_dense = pitch == p.depth;
  if (!stays) copy_runs(x, pitch, is_dense ? 1 : count, is_dense ? count * pitch : p.depth, end, to);
  const Item* row = stays ? reinterpret_cast<const Item*>(x) : to;
  for (int64_t r = 0, stride = stays ? pitch : p.depth; r < count; ++r) starts[r] = row + r * stride;
}

template <class Item, class T>
void lay_out_lines(const IntegerProduct& p, const ProductBlock& block, const Item** starts, Item* to) {
  const Window w = p.window;  // the items written might alias `p`
  const Extent in = p.in, out = p.out;
  const T *x = static_cast<const T*>(block.input), *end = static_cast<const T*>(p.input_end);
  const int64_t channels = p.channels, pitch = p.input_pitch, line_items = p.line_items(block.rows);
  const int64_t taps = p.joins_taps ? 1 : w.size[2], row_step = (p.joins_taps ? w.stride[2] : 1) * channels;
  const bool takes_whole_lines = out.width() <= block.rows;
  const int64_t shared_lines = takes_whole_lines ? p.shared_lines() : 0, runs = p.runs();
  Item padding_items[kBytes / sizeof(Item)];
  for (Item& item : padding_items) item = static_cast<Item>(p.zero + kItemOffset<Item, T>);
  const Bytes padding = load_bytes(padding_items);
  const Span whole = span_of(p, 0, out.width(), 0);

  const int64_t line = block.first_row / out.width(), plane = line / out.size[1];
  int64_t column = block.first_row % out.width(), y = line % out.size[1], z = plane % out.size[0];
  int64_t image = plane / out.size[0], kept = 0;
  for (int64_t left = block.rows; left > 0; column = 0) {
    const int64_t some = least(left, out.width() - column), skipped = takes_whole_lines ? column : 0;
    for (int64_t i = 0; i < w.size[0]; ++i) {
      for (int64_t j = kept; j < w.size[1]; ++j) {
        const int64_t deep = w.source(0, z, i), down = w.source(1, y, j);
        const bool is_inside = in.holds(0, deep) && in.holds(1, down);
        const T* from = is_inside ? x + in.line(image, deep, down) * in.width() * pitch : nullptr;
        for (int64_t tap = 0; tap < taps; ++tap, to += line_items) {
          const Span span = takes_whole_lines && !tap
                                ? whole
                                : span_of(p, column - skipped, takes_whole_lines ? out.width() : some, tap);
          copy_line(from, span, channels, pitch, end, padding, to);
        }
      }
    }
    const Item* row = to - runs * line_items + skipped * row_step;
    for (int64_t i = 0; i < some; ++i) starts[i] = row + i * row_step;
    starts += some, left -= some, kept = shared_lines;
    if (++y == out.size[1]) y = kept = 0, ++z;
    if (z == out.size[0]) z = 0, ++image;
  }
}

template <class Item, class T>
NN2CODE_INLINE Rows<Item> lay_out_rows(const IntegerProduct& p, const ProductBlock& block, const Item** starts,
                                       Item* to) {
  (p.is_pointwise ? lay_out_pixels<Item, T> : lay_out_lines<Item, T>)(p, block, starts, to);
  const Rows<Item> rows = {starts, p.runs(), p.run_items(), p.line_items(block.rows)};
  if (p.joins_runs()) join_runs(rows, block.rows, starts, p.row_items(), to + p.copied_items(block.rows));
  return p.joins_runs() || rows.runs == 1 ? Rows<Item>{starts, 1, 4 * p.depth_steps(), 0} : rows;
}
