// Winograd's F(2x2, 3x3) in integers: 16 products for a tile of four outputs, in place of 36. Transformed bytes fit
// in 16 bits, so it is exact, and it pays wherever products are of 16-bit numbers anyway. A block's rows are tiles.

// Each tile becomes 16 runs of `channels` items.
template <class T>
void transform_tiles(const IntegerProduct& p, const ProductBlock& block, int16_t* to) {
  const int64_t channels = p.channels, pitch = p.input_pitch;
  T padding[kMostWinogradChannels];
  std::memset(padding, p.zero, static_cast<size_t>(channels));
  const Pairs four_zeros = pair_up(ints(4 * p.zero), ints(4 * p.zero));
  TilePlace at = p.place_of(block.first_row, 2);
  for (int64_t tile = 0; tile < block.rows; ++tile, to += p.tile_items(), at.left += 2) {
    if (at.left >= p.out.width()) at = p.place_of(block.first_row + tile, 2);
    const T* pixels[4][4];
    locate_pixels(p, block, at, padding, pitch, pixels);
    for (int64_t c = 0; c < channels; c += 2 * kLanes) {
      Pairs d[4][4];
      NN2CODE_UNROLL
      for (int i = 0; i < 4; ++i) {
        const Pairs first = widened(pixels[i][0] + c), second = widened(pixels[i][1] + c),
                    third = widened(pixels[i][2] + c);
        d[i][0] = first - third, d[i][1] = second + third, d[i][2] = third - second,
        d[i][3] = second - widened(pixels[i][3] + c);
      }
      NN2CODE_UNROLL
      for (int j = 0; j < 4; ++j) {
        store(to + j * channels + c, d[0][j] - d[2][j]);
        // The zero point cancels in every difference.
        store(to + (4 + j) * channels + c, j == 1 ? d[1][j] + d[2][j] - four_zeros : d[1][j] + d[2][j]);
        store(to + (8 + j) * channels + c, d[2][j] - d[1][j]);
        store(to + (12 + j) * channels + c, d[1][j] - d[3][j]);
      }
    }
  }
}

// Twice the textbook's transform in the middle; `combine` halves the sums instead.
NN2CODE_INLINE void spread(Pairs first, Pairs second, Pairs third, Pairs (&to)[4]) {
  const Pairs ends = first + third;
  to[0] = first, to[1] = ends + second, to[2] = ends - second, to[3] = third;
}

NN2CODE_INLINE void combine(Ints m0, Ints m1, Ints m2, Ints m3, Ints& first, Ints& second) {
  const Ints middle = (m1 + m2) >> ints(1);
  first = m0 + middle, second = middle - m2 - m3;
}

// One vector of a strip's weights, for four input channels. `tap_bytes` and `place_bytes` are strides.
template <int V>
NN2CODE_INLINE void transform_weights(const int8_t* from, int64_t tap_bytes, Pairs zero, int8_t* to,
                                      int64_t place_bytes) {
  Pairs taps[2][9];
  NN2CODE_UNROLL
  for (int tap = 0; tap < 9; ++tap) {
    split_fours(from + tap * tap_bytes, taps[0][tap], taps[1][tap]);
    taps[0][tap] = taps[0][tap] - zero, taps[1][tap] = taps[1][tap] - zero;
  }
  for (int half = 0; half < 2; ++half, to += V * kBytes) {
    Pairs lines[3][4], column[4];
    NN2CODE_UNROLL
    for (int i = 0; i < 3; ++i) spread(taps[half][3 * i], taps[half][3 * i + 1], taps[half][3 * i + 2], lines[i]);
    NN2CODE_UNROLL
    for (int j = 0; j < 4; ++j) {
      spread(lines[0][j], lines[1][j], lines[2][j], column);
      NN2CODE_UNROLL
      for (int i = 0; i < 4; ++i) store(to + (4 * i + j) * place_bytes, column[i]);
    }
  }
}

// From the 16 products of `count` neighbouring tiles to two lines of sums.
template <int V>
NN2CODE_INLINE void transform_sums(const int32_t* products, int64_t count, const Ints (&bias)[V], int32_t* upper,
                                   int32_t* lower) {
  constexpr int64_t kPlace = kWinogradTiles * V * kLanes;
  for (int64_t tile = 0; tile < count; ++tile, upper += 2 * V * kLanes, lower += 2 * V * kLanes) {
    for (int v = 0; v < V; ++v, products += kLanes) {
      Ints halves[2][4], left, right;
      NN2CODE_UNROLL
      for (int j = 0; j < 4; ++j) {
        const int32_t* m = products + j * kPlace;
        combine(load(m), load(m + 4 * kPlace), load(m + 8 * kPlace), load(m + 12 * kPlace), halves[0][j], halves[1][j]);
      }
      NN2CODE_UNROLL
      for (int i = 0; i < 2; ++i) {
        combine(halves[i][0], halves[i][1], halves[i][2], halves[i][3], left, right);
        store((i ? lower : upper) + v * kLanes, left + bias[v]),
            store((i ? lower : upper) + (V + v) * kLanes, right + bias[v]);
      }
    }
  }
}

template <int V>
void run_winograd_strip(const IntegerProduct& p, const ProductBlock& block, const int16_t* tiles, int64_t column,
                        const int32_t* places, int32_t* products, int8_t* weights) {
  const int64_t depth_steps = p.channels / 4, place_bytes = depth_steps * 2 * V * kBytes + kCacheLine,
                stride = p.tile_items();
  Finisher<V> finisher;
  Ints bias[V], nothing[V];
  prepare(finisher, p.rescale, column, p.y, p.columns - column, bias);
  for (int v = 0; v < V; ++v) {
    const int64_t first = column + v * kLanes;
    const Ints zero = load(block.weights + p.padded_columns() * (p.depth_steps() + 1) * 4 + first);
    const int8_t* packed = block.weights + first / 16 * p.depth_steps() * 64 + first % 16 * 4;
    for (int64_t k = 0; k < depth_steps; ++k)
      transform_weights<V>(packed + k * 64, depth_steps * 64, pair_up(zero, zero), weights + (2 * k * V + v) * kBytes,
                           place_bytes);
    nothing[v] = ints(0);
  }
  int32_t *upper = products + 16 * kWinogradTiles * V * kLanes, *lower = upper + 2 * kWinogradTiles * V * kLanes;
  const int16_t* starts[kWinogradTiles];
  for (int64_t first = 0; first < block.rows; first += kWinogradTiles) {
    const int64_t count = least(kWinogradTiles, block.rows - first);
    for (int64_t i = 0; i < count; ++i) starts[i] = tiles + (first + i) * stride;
    for (int place = 0; place < 16; ++place) {
      Strip strip = {weights + place * place_bytes, 0, 0, depth_steps, places + place * p.channels / kPlaceItems};
      multiply_rows(starts, count, strip, nothing, products + place * kWinogradTiles * V * kLanes);
    }
    for (int64_t done = 0; done < count;) {
      const TilePlace at = p.place_of(block.first_row + first + done, 2);
      const int64_t pixels = least(2 * (count - done), p.out.width() - at.left);
      const int64_t output = (p.out.line(at.image, 0, at.top) * p.out.width() + at.left) * p.y.pitch + column;
      transform_sums(products + done * V * kLanes, (pixels + 1) / 2, bias, upper, lower);
      finish(finisher, upper, pixels, p.y.data, output);
      if (at.top + 1 < p.out.size[1]) finish(finisher, lower, pixels, p.y.data, output + p.out.width() * p.y.pitch);
      done += (pixels + 1) / 2;
    }
  }
}

void run_winograd_block(const IntegerProduct& p, const ProductBlock& block, char* own) {
  int32_t *places = reinterpret_cast<int32_t*>(own), *products = places + 8 * p.channels;
  write_places(Rows<int16_t>{nullptr, 1, 16 * p.channels, 0}, places);
  int8_t* weights = reinterpret_cast<int8_t*>(products + 20 * kWinogradTiles * 2 * kLanes);
  int16_t* tiles = reinterpret_cast<int16_t*>(own + p.winograd_bytes(2 * kLanes));
  with_input_type(p.is_signed, [&](auto byte) { transform_tiles<decltype(byte)>(p, block, tiles); });
  for (int64_t column = block.first_column; column < block.end_column; column += 2 * kLanes) {
    (block.end_column - column > kLanes ? run_winograd_strip<2> : run_winograd_strip<1>)(p, block, tiles, column,
                                                                                         places, products, weights);
  }
}
