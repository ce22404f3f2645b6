// Sizes that are constants let a compiler keep the sums in vectors.
template <class T, int Rows, int Columns>
NN2CODE_INLINE void multiply_block(const T* a, const T* b, int64_t depth, int64_t columns, T* y) {
  using Wide = decltype(T() * 1u);  // narrow integers must not become signed ones
  T sums[Rows][Columns] = {};
  for (int64_t k = 0; k < depth; ++k, b += columns) {
    NN2CODE_UNROLL
    for (int i = 0; i < Rows; ++i) {
      const Wide x = a[i * depth + k];
      NN2CODE_UNROLL
      for (int j = 0; j < Columns; ++j) sums[i][j] = static_cast<T>(sums[i][j] + x * b[j]);
    }
  }
  NN2CODE_UNROLL
  for (int i = 0; i < Rows; ++i) {
    NN2CODE_UNROLL
    for (int j = 0; j < Columns; ++j) y[i * columns + j] = sums[i][j];
  }
}

// Gives the first column that is left.
template <class T, int Columns>
int64_t multiply_columns(const T* a, const T* b, int64_t rows, int64_t depth, int64_t first, int64_t columns, T* y) {
  constexpr int kRows = Columns >= kLanes ? kTileRows : 4;
  for (; first + Columns <= columns; first += Columns) {
    int64_t i = 0;
    for (; i + kRows <= rows; i += kRows)
      multiply_block<T, kRows, Columns>(a + i * depth, b + first, depth, columns, y + i * columns + first);
    for (; i < rows; ++i)
      multiply_block<T, 1, Columns>(a + i * depth, b + first, depth, columns, y + i * columns + first);
  }
  return first;
}

template <class T>
void multiply_plainly(const T* a, const T* b, int64_t rows, int64_t depth, int64_t columns, T* y) {
  constexpr int kWidth = sizeof(T) == 8 ? kTileVectors * kLanes / 2 : 2 * kLanes, kNarrow = kWidth / 4;
  int64_t first = multiply_columns<T, kWidth>(a, b, rows, depth, 0, columns, y);
  first = multiply_columns<T, kNarrow>(a, b, rows, depth, first, columns, y);
  // A last block that overlaps is quicker than several single columns.
  if (columns - first > 1 && first)
    first = multiply_columns<T, kNarrow>(a, b, rows, depth, columns - kNarrow, columns, y);
  multiply_columns<T, 1>(a, b, rows, depth, first, columns, y);
}
