// Gaussian elimination with partial pivoting. Two columns go at once, so that each row is read and written half as
// often.
inline double eliminate(double* m, int64_t order, int64_t pitch) {
  constexpr int kRun = kDeterminantRun;
  double result = 1;
  // Brings the largest of a column to the diagonal, and gives the divisor of those below it.
  auto pivot_on = [&](int64_t k) NN2CODE_INLINE_LAMBDA {
    int64_t best = k;
    double largest = std::fabs(m[k * pitch + k]);
    for (int64_t i = k + 1; i < order; ++i) {
      const double size = std::fabs(m[i * pitch + k]);
      best = size > largest ? i : best, largest = size > largest ? size : largest;
    }
    for (int64_t j = k - k % kRun; best != k && j < pitch; j += kRun) {
      double *a = m + k * pitch + j, *b = m + best * pitch + j;
      NN2CODE_INDEPENDENT
      for (int c = 0; c < kRun; ++c) {
        const double old = a[c];
        a[c] = b[c], b[c] = old;
      }
    }
    const double pivot = m[k * pitch + k];
    result *= best == k ? pivot : -pivot;
    return pivot == 0 ? 1 : pivot;
  };
  for (int64_t k = 0; k < order; k += 2) {
    double *const first = m + k * pitch, pivot = pivot_on(k);
    if (k + 1 == order) break;
    for (double* row = first + pitch; row < m + order * pitch; row += pitch)
      row[k + 1] -= (row[k] /= pivot) * first[k + 1];
    double *const second = first + pitch, next_pivot = pivot_on(k + 1);
    for (double* row = second; row < m + order * pitch; row += pitch) {
      const double a = row[k], b = row == second ? 0 : row[k + 1] / next_pivot;
      const double* other = row == second ? first : second;
      for (int64_t j = (k + 2) / kRun * kRun; j < pitch; j += kRun) {
        NN2CODE_INDEPENDENT
        for (int c = 0; c < kRun; ++c) row[j + c] -= a * first[j + c] + b * other[j + c];
      }
    }
  }
  return result;
}

template <class T>
void find_determinants(const T* x, int64_t order, int64_t count, double* room, T* y) {
  const int64_t pitch = round_up(order, kDeterminantRun);
  for (int64_t matrix = 0; matrix < count; ++matrix, x += order * order) {
    auto cross = [x](int a, int b, int c, int d) { return double{x[a]} * x[b] - double{x[c]} * x[d]; };
    if (order == 2) {
      y[matrix] = static_cast<T>(cross(0, 3, 1, 2));
    } else if (order == 3) {
      y[matrix] = static_cast<T>(x[0] * cross(4, 8, 5, 7) - x[1] * cross(3, 8, 5, 6) + x[2] * cross(3, 7, 4, 6));
    } else {
      for (int64_t i = 0; i < order; ++i) {
        for (int c = 1; c <= kDeterminantRun; ++c) room[(i + 1) * pitch - c] = 0;
        for (int64_t j = 0; j < order; ++j) room[i * pitch + j] = x[i * order + j];
      }
      y[matrix] = static_cast<T>(eliminate(room, order, pitch));
    }
  }
}
