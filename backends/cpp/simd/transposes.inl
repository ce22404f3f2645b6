// Transposes of elements of up to four bytes. Smaller ones first share a lane with those below them.

// Each call of `row` gives the start of the next row.
template <class T, class Row>
NN2CODE_INLINE Vec load_stacked(Row row) {
  if constexpr (std::is_same_v<T, float>) {
    return load(row());
  } else if constexpr (sizeof(T) == 4) {
    return from_bits(load(reinterpret_cast<const int32_t*>(row())));
  } else if constexpr (sizeof(T) == 2) {
    const Ints low = bits_of(load(reinterpret_cast<const BFloat16*>(row()))) >> ints(16);
    return from_bits((low & ints(0xffff)) + bits_of(load(reinterpret_cast<const BFloat16*>(row()))));
  } else {
    Ints words = load(reinterpret_cast<const uint8_t*>(row()));
    NN2CODE_UNROLL
    for (int k = 1; k < 4; ++k) words = words + (load(reinterpret_cast<const uint8_t*>(row())) << ints(8 * k));
    return from_bits(words);
  }
}

// For at least `kLanes` rows and columns. The last square of each overlaps the one before it.
template <class T>
NN2CODE_NOINLINE void transpose_squares(const T* from, int64_t from_stride, T* to, int64_t to_stride, int64_t rows,
                                        int64_t columns) {
  constexpr int kStacked = 4 / sizeof(T), kRows = kStacked * kLanes;
  const int64_t height = kStacked > 1 ? least(rows, kRows) : kRows;
  for (int64_t left = 0; left < columns; left += kLanes) {
    for (int64_t top = 0; top < rows; top += kRows) {
      const int64_t i = least(top, rows - height), j = least(left, columns - kLanes);
      const T* row = from + i * from_stride + j;
      int64_t more = height;
      Vec square[kLanes];
      NN2CODE_UNROLL
      for (Vec& x : square) {
        x = load_stacked<T>([&]() NN2CODE_INLINE_LAMBDA {
          const T* given = row;
          row += --more > 0 ? from_stride : 0;
          return given;
        });
      }
      transpose_lanes(square);
      if constexpr (std::is_same_v<T, float>) {
        NN2CODE_UNROLL
        for (int k = 0; k < kLanes; ++k) store(to + (j + k) * to_stride + i, square[k]);
      } else {
        for (int k = 0; k < kLanes; ++k) {
          void* line = to + (j + k) * to_stride + i;
          height == kRows ? store(line, load_bytes(square + k))
                          : void(std::memcpy(line, square + k, height * sizeof(T)));
        }
      }
    }
  }
}

// Element (i, j) of `rows` by `columns` goes to (j, i).
template <class T>
NN2CODE_INLINE void transpose(const T* from, int64_t from_stride, T* to, int64_t to_stride, int64_t rows,
                              int64_t columns) {
  if (rows >= kLanes && columns >= kLanes) return transpose_squares(from, from_stride, to, to_stride, rows, columns);
  int64_t j = 0;
  if constexpr (std::is_same_v<T, float>) {
    // Two or three planes become pixels: each store's spare lanes are covered by the next one.
    for (; (rows == 2 || rows == 3) && to_stride == rows && j + 4 < columns; j += 4) {
      const float* p = from + j;
      transpose_4x4({p, p + from_stride, p + (rows - 1) * from_stride, p}, to + j * rows, rows);
    }
    for (; j + 4 <= columns; j += 4) {
      for (int64_t i = 0; i + 4 <= rows; i += 4) {
        const float* p = from + i * from_stride + j;
        transpose_4x4({p, p + from_stride, p + 2 * from_stride, p + 3 * from_stride}, to + j * to_stride + i,
                      to_stride);
      }
      for (int64_t i = rows - rows % 4; i < rows; ++i) {
        for (int k = 0; k < 4; ++k) to[(j + k) * to_stride + i] = from[i * from_stride + j + k];
      }
    }
  }
  for (; j < columns; ++j) {
    for (int64_t i = 0; i < rows; ++i) to[j * to_stride + i] = from[i * from_stride + j];
  }
}
