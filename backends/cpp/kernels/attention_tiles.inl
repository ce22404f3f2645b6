// Attention with one query in each lane. Keys and values are then only ever repeated across a vector, so they need no
// packing, and the softmax never sums across lanes. Every matrix in `room` has rows of `Vectors` vectors.

constexpr int64_t kTileQueries = kTileVectors * kLanes;

// out[i] = out[i] * shrink + the sum over k of a[i * down + k * across] * b[k], where no `shrink` counts as 0.
template <int Rows, int Vectors>
void combine_rows(const float* a, int64_t down, int64_t across, const float* b, int64_t depth, const float* shrink,
                  float* out) {
  Vec sums[Rows][Vectors];
  NN2CODE_UNROLL
  for (int i = 0; i < Rows * Vectors; ++i) {
    sums[i / Vectors][i % Vectors] = shrink ? load(out + i * kLanes) * load(shrink + i % Vectors * kLanes) : zero();
  }
  for (const float* end = b + depth * Vectors * kLanes; b != end; a += across, b += Vectors * kLanes) {
    Vec right[Vectors];
    NN2CODE_UNROLL
    for (int v = 0; v < Vectors; ++v) right[v] = load(b + v * kLanes);
    NN2CODE_UNROLL
    for (int r = 0; r < Rows; ++r) {
      const Vec left = splat(a[r * down]);
      NN2CODE_UNROLL
      for (int v = 0; v < Vectors; ++v) add_product(sums[r][v], left, right[v]);
    }
  }
  NN2CODE_UNROLL
  for (int i = 0; i < Rows * Vectors; ++i) store(out + i * kLanes, sums[i / Vectors][i % Vectors]);
}

template <int Vectors>
NN2CODE_INLINE void combine(int64_t rows, const float* a, int64_t down, int64_t across, const float* b, int64_t depth,
                            const float* shrink, float* out) {
  for (int height; rows > 0; rows -= height, a += height * down, out += height * Vectors * kLanes) {
    height = rows >= kTileRows && rows != 8 ? kTileRows : rows >= 4 ? 4 : 1;
    (height == kTileRows ? combine_rows<kTileRows, Vectors>
     : height == 4       ? combine_rows<4, Vectors>
                         : combine_rows<1, Vectors>)(a, down, across, b, depth, shrink, out);
  }
}

// Elements `first` up to `first + length` of each row become the columns of `to`. The last row fills the spare ones.
void rows_to_columns(const float* const* rows, int count, int64_t first, int64_t length, int64_t width, float* to) {
  for (int r = 0; r < width; r += 4) {
    const float* four[4];
    for (int i = 0; i < 4; ++i) four[i] = rows[least(r + i, count - 1)] + first;
    int64_t k = 0;
    for (; k + 4 <= length; k += 4)
      transpose_4x4({four[0] + k, four[1] + k, four[2] + k, four[3] + k}, to + k * width + r, width);
    for (; k < length; ++k) {
      for (int i = 0; i < 4; ++i) to[k * width + r + i] = four[i][k];
    }
  }
}

void columns_to_rows(const float* from, int64_t width, int64_t length, float* const* rows, int count) {
  for (int r = 0; r < count; r += 4) {
    const int height = static_cast<int>(least(count - r, 4));
    int64_t k = 0;
    for (float square[16]; k + 4 <= length; k += 4) {
      const float* p = from + k * width + r;
      transpose_4x4({p, p + width, p + 2 * width, p + 3 * width}, square, 4);
      for (int i = 0; i < height; ++i) std::memcpy(rows[r + i] + k, square + 4 * i, 4 * sizeof(float));
    }
    for (; k < length; ++k) {
      for (int i = 0; i < height; ++i) rows[r + i][k] = from[k * width + r + i];
    }
  }
}

// Some keys or values as float32, in `room` if they must be widened.
Sheet block_of(const Sheet& x, int64_t first, int64_t count, float* room) {
  if (!x.is_half) return {x.row(first), x.down, x.across, x.columns, false};
  for (int64_t i = 0; i < count; ++i) {
    const Float16* row = reinterpret_cast<const Float16*>(x.row(first + i));
    int64_t k = 0;
    for (; x.across == 1 && k + kLanes <= x.columns; k += kLanes) store(room + i * x.columns + k, load(row + k));
    for (; k < x.columns; ++k) room[i * x.columns + k] = row[k * x.across].widen();
  }
  return {reinterpret_cast<const char*>(room), x.columns, 1, x.columns, false};
}

// A block of a mask. One that all queries share is read where it lies.
class MaskBlock {
 public:
  NN2CODE_INLINE MaskBlock(const MaskRows& mask, int count, int64_t first, int64_t keys, int64_t width, float* room) {
    for (int r = 1; r < count; ++r) is_shared_ &= mask.rows[r] == mask.rows[0];
    if (!is_shared_) rows_to_columns(mask.rows, count, first * mask.across, mask.across ? keys : 1, width, room);
    data_ = is_shared_ ? mask.rows[0] + first * mask.across : room;
    step_ = is_shared_ ? mask.across : mask.across * width;
  }
  NN2CODE_INLINE Vec at(int64_t key, int v) const {
    return is_shared_ ? splat(data_[key * step_]) : load(data_ + key * step_ + v * kLanes);
  }
  NN2CODE_INLINE bool is_zero(int64_t keys) const {
    bool is_zero = is_shared_;
    for (int64_t key = 0; is_zero && key < keys; ++key) is_zero = data_[key * step_] == 0;
    return is_zero;
  }

 private:
  bool is_shared_ = true;
  const float* data_;
  int64_t step_;
};

// Turns the products of keys `first` up to `first + keys` into their scores.
void finish_scores(const Queries& tile, const Scoring& s, int64_t first, int64_t keys, int64_t width, float* scores,
                   float* room) {
  bool is_inside = true;
  for (int r = 0; r < tile.count; ++r) is_inside &= tile.first[r] <= first && first + keys <= tile.end[r];
  if (is_inside && !s.masks.data && !s.cap) return;
  const MaskBlock mask(tile.mask, tile.count, first, keys, width, room);
  if (is_inside && !s.cap && mask.is_zero(keys)) return;
  float firsts[kTileQueries] = {}, ends[kTileQueries] = {};
  for (int r = 0; r < tile.count; ++r)
    firsts[r] = bound_from(tile.first[r], first), ends[r] = bound_from(tile.end[r], first);
  const MaskBlock outside(tile.outside, tile.count, first, keys, width, room + kAttentionKeys * width);
  for (int v = 0; v * kLanes < width; ++v) {
    const Vec from = load(firsts + v * kLanes), to = load(ends + v * kLanes);
    for (int64_t key = 0; key < keys; ++key) {
      float* score = scores + key * width + v * kLanes;
      const Vec own = mask.at(key, v);
      const Vec added = is_inside ? own : if_within(splat(static_cast<float>(key)), from, to, own, outside.at(key, v));
      store(score, masked(capped(load(score), s), added, s));
    }
  }
}

// Gives false if a query has only faint scores.
template <int Vectors = kTileVectors>
bool attend_tile(const Queries& tile, const Scoring& s, KeyRange range, float* room) {
  constexpr int64_t kWidth = Vectors * kLanes;
  if constexpr (Vectors > 1) {
    if (tile.count <= kWidth - kLanes) return attend_tile<Vectors - 1>(tile, s, range, room);
  }
  const int64_t depth = tile.keys.columns, columns = tile.values.columns;
  float *queries = room, *mixed = queries + depth * kWidth, *scores = mixed + columns * kWidth;
  float *masks = scores + kAttentionKeys * kWidth, *widened = masks + 2 * kAttentionKeys * kWidth;
  rows_to_columns(tile.query, tile.count, 0, depth, kWidth, queries);
  for (int64_t i = 0; i < depth * kWidth; i += kLanes) store(queries + i, load(queries + i) * splat(s.factor));

  float best[kWidth], totals[kWidth], shrink[kWidth];
  for (int r = 0; r < kWidth; ++r) {
    const float sink = tile.sink[least(r, tile.count - 1)];
    best[r] = sink == -INFINITY ? -FLT_MAX : sink, totals[r] = sink != -INFINITY;
  }
  if (range.first >= range.end) std::memset(mixed, 0, static_cast<size_t>(columns) * kWidth * sizeof(float));
  for (int64_t first = range.first; first < range.end; first += kAttentionKeys) {
    const int64_t count = least(range.end - first, kAttentionKeys);
    const Sheet keys = block_of(tile.keys, first, count, widened);
    combine<Vectors>(count, reinterpret_cast<const float*>(keys.data), keys.down, keys.across, queries, depth, nullptr,
                     scores);
    finish_scores(tile, s, first, count, kWidth, scores, masks);

    Vec peak[Vectors], total[Vectors];
    NN2CODE_UNROLL
    for (int v = 0; v < Vectors; ++v) peak[v] = load(best + v * kLanes), total[v] = zero();
    for (const float* p = scores; p < scores + count * kWidth; p += kWidth) {
      NN2CODE_UNROLL
      for (int v = 0; v < Vectors; ++v) peak[v] = best_of(peak[v], load(p + v * kLanes));
    }
    for (float* p = scores; p < scores + count * kWidth; p += kWidth) {
      NN2CODE_UNROLL
      for (int v = 0; v < Vectors; ++v) {
        const Vec weight = exp_of_negative(load(p + v * kLanes) - peak[v]);
        store(p + v * kLanes, weight), total[v] = total[v] + weight;
      }
    }
    NN2CODE_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      const Vec factor = exp_of_negative(load(best + v * kLanes) - peak[v]);
      store(totals + v * kLanes, fma(load(totals + v * kLanes), factor, total[v]));
      store(best + v * kLanes, peak[v]), store(shrink + v * kLanes, factor);
    }
    const Sheet values = block_of(tile.values, first, count, widened);
    combine<Vectors>(columns, reinterpret_cast<const float*>(values.data), values.across, values.down, scores, count,
                     first == range.first ? nullptr : shrink, mixed);
  }

  const bool gives_zeros = s.is_zeroing || range.first >= range.end;
  for (int v = 0; v < Vectors; ++v) {
    const Vec total = load(totals + v * kLanes), factor = splat(1.0f) / total, blind = splat(gives_zeros ? 0 : NAN);
    for (float* p = mixed + v * kLanes; p < mixed + columns * kWidth; p += kWidth) {
      store(p, if_less(zero(), total, load(p) * factor, blind));
    }
  }
  columns_to_rows(mixed, kWidth, columns, tile.out, tile.count);
  for (int r = 0; r < tile.count; ++r) {
    if (best[r] < kFaint) return false;
  }
  return true;
}
