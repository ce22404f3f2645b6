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

// Copies what one tap of `outputs` neighbours from `column` on takes from `count` lines, to places that are `apart`.
// The first of the lines is `top` of plane `deep`.
template <class Item, class T>
void copy_lines(const IntegerProduct& p, const void* image, int64_t deep, int64_t top, int64_t count, int64_t column,
                int64_t outputs, int64_t tap, const Item* blank, Item* to, int64_t apart) {
  const Bytes padding = load_bytes(blank);
  const T* end = static_cast<const T*>(p.input_end);
  const int64_t channels = p.channels, pitch = p.input_pitch, width = p.in.width(), down = p.window.dilation[1];
  const int64_t first = p.window.source(2, column, tap), pixels = p.line_pixels(outputs);
  // Pixels `low` up to `high` lie inside a line.
  const int64_t step = p.joins_taps ? 1 : p.window.stride[2];
  const int64_t low = within(step == 1 ? -first : ceil_div(-first, step), 0, pixels);
  const int64_t high = within(step == 1 ? width - first : ceil_div(width - first, step), low, pixels);
  const int64_t height = low < high && p.in.holds(0, deep) ? p.in.size[1] : 0;
  const int64_t start = (deep * height * width + first + low * step) * pitch;
  for (int64_t line = top; count > 0; --count, line += down, to += apart) {
    if (line < 0 || line >= height) {
      fill_run(padding, pixels * channels, to);
      continue;
    }
    const T* from = static_cast<const T*>(image) + (start + line * width * pitch);
    fill_run(padding, low * channels, to);
    if (step * pitch == channels) {
      copy_run(from, (high - low) * channels, end, to + low * channels);
    } else {
      copy_runs(from, step * pitch, high - low, channels, end, to + low * channels);
    }
    fill_run(padding, (pixels - high) * channels, to + high * channels);
  }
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
NN2CODE_NOINLINE void write_places(const Rows<Item> rows, int32_t* places) {
  for (int64_t run = 0; run < rows.runs; ++run) {
    for (int64_t i = 0; i < rows.run_items; i += kPlaceItems) *places++ = static_cast<int32_t>(run * rows.apart + i);
  }
}

// Puts each row's runs side by side, for where a step of the product would straddle two.
template <class Item>
NN2CODE_NOINLINE void join_runs(const Rows<Item> rows, int64_t count, const Item** starts, int64_t stride, Item* to) {
  constexpr int64_t kAtOnce = 16;
  int64_t run = 0;
  for (; rows.run_items <= kAtOnce && run + 3 <= rows.runs; run += 3) {
    for (int64_t r = 0; r < count; ++r) {
      const Item* from = starts[r] + run * rows.apart;
      Item* part = to + r * stride + run * rows.run_items;
      NN2CODE_UNROLL
      for (int i = 0; i < 3; ++i) std::memcpy(part + i * rows.run_items, from + i * rows.apart, kAtOnce * sizeof(Item));
    }
  }
  for (; run < rows.runs; ++run) {
    for (int64_t i = 0; i < rows.run_items; i += kAtOnce) {
      const int64_t offset = run * rows.apart + i;
      Item* part = to + run * rows.run_items + i;
      for (int64_t r = 0; r < count; ++r) std::memcpy(part + r * stride, starts[r] + offset, kAtOnce * sizeof(Item));
    }
  }
  write_starts<Item>(to, stride, count, starts);
}

template <class Item, class T>
NN2CODE_INLINE void lay_out_pixels(const IntegerProduct& p, const ProductBlock& block, const Item** starts, Item* to) {
  const int64_t pitch = p.input_pitch, count = block.rows;
  const T *x = static_cast<const T*>(block.input) + block.first_row * pitch, *end = static_cast<const T*>(p.input_end);
  const bool stays = std::is_same_v<T, Item> && p.depth == 4 * p.depth_steps(), is_dense = pitch == p.depth;
  if (!stays) copy_runs(x, pitch, is_dense ? 1 : count, is_dense ? count * pitch : p.depth, end, to);
  write_starts(stays ? reinterpret_cast<const Item*>(x) : to, stays ? pitch : p.depth, count, starts);
}

template <class Item, class T>
NN2CODE_INLINE Rows<Item> lay_out_rows(const IntegerProduct& p, const ProductBlock& block, const Item** starts,
                                       Item* to) {
  if (p.is_pointwise) {
    lay_out_pixels<Item, T>(p, block, starts, to);
  } else {
    lay_out_lines(p, block, copy_lines<Item, T>, static_cast<Item>(p.zero + kItemOffset<Item, T>), starts, to);
  }
  const Rows<Item> rows = {starts, p.runs(), p.run_items(), p.line_items(block.rows)};
  if (p.joins_runs()) join_runs(rows, block.rows, starts, p.row_items(), to + p.copied_items(block.rows));
  return p.joins_runs() || rows.runs == 1 ? Rows<Item>{starts, 1, 4 * p.depth_steps(), 0} : rows;
}
