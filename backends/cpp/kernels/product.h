// Divides a batch of matrix products among caches and threads. Convolutions and matrix products differ only in
// where their rows lie.
#pragma once

#include "epilogue.h"
#include "packed.h"
#include "tile.h"

namespace NN2CODE_NAMESPACE {

// The right side of a product: packed, float32 at any strides, or in a format that a function turns into packed
// float32.
struct Matrix {
  using Widen = void (*)(const void* data, int64_t first_column, int64_t columns, float* to);

  Widen widen = nullptr;
  const void* data = nullptr;
  DType dtype = float32;
  bool is_packed = true;
  int64_t depth_stride = 0, column_stride = 0;

  Matrix(const Packed& weights) : data(weights.data), dtype(weights.dtype) {}
  Matrix(const void* first, int64_t down, int64_t across)
      : data(first), is_packed(false), depth_stride(down), column_stride(across) {}
  Matrix(const void* weights, Widen function) : widen(function), data(weights), is_packed(false) {}
  // Whether `kernel` reads it where it lies.
  bool is_ready() const;
  TileKernel kernel(Isa isa) const;
};

class Product {
 public:
  int64_t batches = 1, rows = 0, columns = 0, taps = 1, depth = 0;
  Matrix weights;
  const Epilogue& epilogue;
  float* out = nullptr;
  int64_t out_pitch = 0;
  int64_t skipped_outputs = 0;  // the pixels that would come before `out`
  int64_t locator_bytes = 0;    // what `locate` needs for itself

  Product(const Matrix& right, const Epilogue& then) : weights(right), epilogue(then) {}
  void run(Context& cx) const;

  // For a caller that divides the work itself. `own` has `own_bytes(true)`, and `prepare` comes first.
  int64_t own_bytes(bool all_columns) const;
  void prepare(Isa isa, char* own) const;
  void run_rows(Isa isa, int64_t first, int64_t last, char* own) const;

 protected:
  ~Product() = default;
  // Points `tile.rows` at `count` rows from `row` on, and says which pixels of the result they give. Gives how many
  // rows from there on are evenly spaced, and sets `tile.row_step` for those.
  virtual int64_t locate(int64_t batch, int64_t row, int count, char* own, Tile& tile, int64_t* pixels) const = 0;
  virtual void prepare_locator(char*) const {}
  virtual int64_t first_channel(int64_t /*batch*/) const { return 0; }
  // In elements.
  virtual int64_t weights_offset(int64_t batch) const { return batch * round_up(columns, kPanel) * taps * depth; }

 private:
  struct Part {
    int64_t batch, first_row, last_row, first_column, column_count;
  };

  const float* unpack(Isa isa, const Part& part, float* to) const;
  void run_part(Isa isa, const Part& part, const float* block, const float* next, char* own) const;
};

}  // namespace NN2CODE_NAMESPACE
