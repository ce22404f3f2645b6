// Winograd's F(4x4, 3x3) in integers: 36 products of 16-bit numbers for a tile of 16 outputs, in place of 144 of bytes.
// The transforms are scaled to whole numbers and the sums wrap around, which leaves each result times 9 times up to
// 64, modulo 2^32. So it is exact for results below 2^25, which the converter has proved. A block's rows are tiles.

constexpr int kWideVectors = 2, kWideStrip = kWideVectors * kLanes;

template <class Vector>
NN2CODE_INLINE Vector doubled(Vector x) {
  return x + x;
}

// At most ten times as large.
NN2CODE_INLINE void transform_six(const Pairs (&d)[6], Pairs (&to)[6]) {
  const Pairs even = d[4] - d[2], odd = doubled(d[3] - d[1]);
  const Pairs far_even = d[4] - doubled(doubled(d[2])), far_odd = d[3] - doubled(doubled(d[1]));
  to[0] = doubled(doubled(d[0] - d[2])) + even, to[1] = far_even + far_odd, to[2] = far_even - far_odd;
  to[3] = even + odd, to[4] = even - odd, to[5] = d[5] - d[3] - doubled(odd);
}

// To [36][tile][channels], where the first axis has a stride of `apart`.
template <class T>
void transform_wide_tiles(const IntegerProduct& p, const ProductBlock& block, int16_t* to, int64_t apart) {
  const int64_t channels = p.channels, pitch = p.input_pitch;
  T padding[kMostWinogradChannels];
  std::memset(padding, p.zero, static_cast<size_t>(channels));
  const Pairs zeros = pair_up(ints(36 * p.zero), ints(36 * p.zero));
  for (int64_t tile = 0; tile < block.rows; ++tile, to += channels) {
    const TilePlace at = p.place_of(block.first_row + tile, 4);
    const T* pixels[6][6];
    locate_pixels(p, block, at, padding, pitch, pixels);
    for (int64_t next = 0; next < channels; next += 2 * kLanes) {
      const int64_t c = least(next, channels - 2 * kLanes);  // the last vector overlaps the one before
      Pairs lines[6][6], d[6];
      for (int i = 0; i < 6; ++i) {
        NN2CODE_UNROLL
        for (int j = 0; j < 6; ++j) d[j] = widened(pixels[i][j] + c);
        transform_six(d, lines[i]);
      }
      for (int j = 0; j < 6; ++j) {
        Pairs column[6];
        NN2CODE_UNROLL
        for (int i = 0; i < 6; ++i) d[i] = lines[i][j];
        transform_six(d, column);
        if (j == 1) column[1] = column[1] - zeros;  // the zero point cancels everywhere else
        NN2CODE_UNROLL
        for (int i = 0; i < 6; ++i) store(to + (6 * i + j) * apart + c, column[i]);
      }
    }
  }
}

// The six transformed taps come in three pairs, at most seven times as large.
constexpr int kPairedPlaces[3][2] = {{0, 5}, {1, 2}, {3, 4}};

NN2CODE_INLINE void transform_three(int pair, Pairs a, Pairs b, Pairs c, Pairs& first, Pairs& second) {
  if (pair == 0) {
    first = doubled(doubled(a) + a), second = doubled(doubled(c) + c);
  } else if (pair == 1) {
    first = a + c + b, second = a + c - b;
  } else {
    const Pairs even = a + doubled(doubled(c));
    first = even + doubled(b), second = even - doubled(b);
  }
}

// A strip's weights for the twelve places of a pair of lines, which are `apart`. All 36 would crowd the cache.
NN2CODE_NOINLINE void transform_wide_weights(const IntegerProduct& p, const int8_t* all, int64_t column, int pair,
                                             int8_t* to, int64_t apart) {
  const int64_t steps = p.channels / 4;
  for (int v = 0; v < kWideVectors; ++v) {
    const int64_t first = column + v * kLanes;
    const Ints zero_point = load(all + p.padded_columns() * (9 * steps + 1) * 4 + first);
    const Pairs zero = pair_up(zero_point, zero_point);
    const int8_t* from = all + first / 16 * 9 * steps * 64 + first % 16 * 4;
    for (int64_t k = 0; k < steps; ++k, from += 64) {
      Pairs lines[2][2][3];  // by line, half of the step, and tap
      NN2CODE_UNROLL
      for (int j = 0; j < 3; ++j) {
        Pairs taps[2][3];
        NN2CODE_UNROLL
        for (int i = 0; i < 3; ++i) split_fours(from + (3 * i + j) * steps * 64, taps[0][i], taps[1][i]);
        NN2CODE_UNROLL
        for (int h = 0; h < 2; ++h)
          transform_three(pair, taps[h][0] - zero, taps[h][1] - zero, taps[h][2] - zero, lines[0][h][j],
                          lines[1][h][j]);
      }
      NN2CODE_UNROLL
      for (int n = 0; n < 4; ++n) {
        const Pairs(&line)[3] = lines[n / 2][n % 2];
        int8_t* place = to + n / 2 * 6 * apart + ((2 * k + n % 2) * kWideVectors + v) * kBytes;
        NN2CODE_UNROLL
        for (int across = 0; across < 3; ++across) {
          Pairs left, right;
          transform_three(across, line[0], line[1], line[2], left, right);
          store(place + kPairedPlaces[across][0] * apart, left), store(place + kPairedPlaces[across][1] * apart, right);
        }
      }
    }
  }
}

// Gives four results, times 3 and times these powers of two.
constexpr int kSpareBits[4] = {3, 2, 1, 1};

NN2CODE_INLINE void combine_six(const Ints (&m)[6], Ints (&to)[4]) {
  const Ints near_sum = m[1] + m[2], near_gap = m[1] - m[2], far_sum = m[3] + m[4], far_gap = m[3] - m[4];
  to[0] = m[0] + far_sum - (near_sum << ints(2)), to[1] = far_gap - doubled(near_gap);
  to[2] = far_sum - near_sum, to[3] = m[5] - near_gap + doubled(far_gap);
}

// From the products of `count` neighbouring tiles, whose places are `apart`, to four lines of sums.
NN2CODE_NOINLINE void transform_wide_sums(const int32_t* products, int64_t apart, int64_t count,
                                          const Ints (&bias)[kWideVectors], int32_t* lines) {
  const Ints ninth = ints(0x38e38e39);  // modulo 2^32
  for (int64_t n = 0; n < count * kWideVectors; ++n, products += kLanes) {
    Ints halves[6][4], m[6], results[4];
    for (int i = 0; i < 6; ++i) {
      NN2CODE_UNROLL
      for (int j = 0; j < 6; ++j) m[j] = load(products + (6 * i + j) * apart);
      combine_six(m, halves[i]);
    }
    int32_t* to = lines + n / kWideVectors * 4 * kWideStrip + n % kWideVectors * kLanes;
    for (int j = 0; j < 4; ++j, to += kWideStrip) {
      NN2CODE_UNROLL
      for (int i = 0; i < 6; ++i) m[i] = halves[i][j];
      combine_six(m, results);
      NN2CODE_UNROLL
      for (int i = 0; i < 4; ++i) {
        const Ints sum = (results[i] * ninth) >> ints(kSpareBits[i] + kSpareBits[j]);
        store(to + i * kFinishedRows * kWideStrip, sum + bias[n % kWideVectors]);
      }
    }
  }
}

[[maybe_unused]] void run_wide_winograd_block(const IntegerProduct& p, const ProductBlock& block, char* own) {
  const int64_t channels = p.channels, count = block.rows;
  // The odd cache lines keep the places apart in the cache.
  const int64_t weights_apart = 2 * channels * kWideStrip + kCacheLine, sums_apart = count * kWideStrip + 16,
                tiles_apart = round_up(count * channels, 64) + 32;
  int32_t* lines = reinterpret_cast<int32_t*>(own);
  int8_t* weights = reinterpret_cast<int8_t*>(lines + 4 * kFinishedRows * kWideStrip);
  int32_t* products = reinterpret_cast<int32_t*>(weights + 12 * weights_apart);
  int16_t* tiles = reinterpret_cast<int16_t*>(products + 36 * sums_apart);
  with_input_type(p.is_signed, [&](auto byte) { transform_wide_tiles<decltype(byte)>(p, block, tiles, tiles_apart); });
  const int16_t* starts[kMostWideTiles];
  int32_t places[kMostWinogradChannels / kPlaceItems];
  write_places(Rows<int16_t>{nullptr, 1, channels, 0}, places);
  const Ints nothing[kWideVectors] = {ints(0), ints(0)};

  for (int64_t next = block.first_column; next < block.end_column; next += kWideStrip) {
    const int64_t column = least(next, p.padded_columns() - kWideStrip);  // the last strip may overlap the one before
    Strip strip = {nullptr, 0, 0, channels / 4, places};
    strip.ahead = reinterpret_cast<uintptr_t>(block.weights) + (column + kWideStrip) * 9 * channels;
    strip.advance = least(ceil_div(kWideStrip * kProductRows, count), kCacheLine);
    for (int pair = 0; pair < 3; ++pair) {
      transform_wide_weights(p, block.weights, column, pair, weights, weights_apart);
      for (int n = 0; n < 12; ++n) {
        const int place = 6 * kPairedPlaces[pair][n / 6] + n % 6;
        write_starts<int16_t>(tiles + place * tiles_apart, channels, count, starts);
        strip.data = weights + n * weights_apart;
        multiply_rows(starts, count, strip, nothing, products + place * sums_apart);
      }
    }
    Finisher<kWideVectors> finisher;
    Ints bias[kWideVectors];
    prepare(finisher, p.rescale, column, p.y, p.columns - column, bias);
    for (int64_t done = 0; done < count;) {
      const TilePlace at = p.place_of(block.first_row + done, 4);
      const int64_t pixels = least(least(4 * (count - done), p.out.width() - at.left), kFinishedRows);
      transform_wide_sums(products + done * kWideStrip, sums_apart, (pixels + 3) / 4, bias, lines);
      for (int64_t i = 0; i < 4 && at.top + i < p.out.size[1]; ++i) {
        const int64_t pixel = p.out.line(at.image, 0, at.top + i) * p.out.width() + at.left;
        finish(finisher, lines + i * kFinishedRows * kWideStrip, pixels, p.y.data, pixel * p.y.pitch + column);
      }
      done += (pixels + 3) / 4;
    }
  }
}
