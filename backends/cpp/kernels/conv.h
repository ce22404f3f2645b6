// Dense and grouped convolution, as products whose rows are the windows where they lie. All tensors may be pitched.
#pragma once

#include "product.h"
#include "window.h"

namespace NN2CODE_NAMESPACE {

// Weights are one matrix for each group, with a row for each tap and input channel.
void conv(Context& cx, const Tensor& x, const Packed& weights, const Window& window, int64_t groups,
          const Epilogue& epilogue, const Tensor& y);
// With weights (outputs, *window, channels / groups) that are only known at run time.
void conv(Context& cx, const Tensor& x, const Tensor& weights, const Window& window, int64_t groups,
          const Epilogue& epilogue, const Tensor& y);
// Outputs that are equal modulo the strides form a plain convolution with some of the taps. Weights are those
// convolutions', one after another.
void conv_transpose(Context& cx, const Tensor& x, const Packed& weights, const Window& window, int64_t groups,
                    const Epilogue& epilogue, const Tensor& y);

class Convolution final : public Product {
 public:
  Convolution(const Tensor& x, const Matrix& weights, const Window& window, int64_t groups, const Epilogue& epilogue,
              const Tensor& y);

  // Computes only the outputs `first + i * step` on each axis, `count` of them.
  void scatter(const int64_t* first, const int64_t* step, const int64_t* count);

  // For layers that run interleaved, these may be set anew between calls of `run_rows`.
  const float* input;
  int64_t input_pitch;
  int64_t skipped_inputs = 0;  // the pixels that would come before `input`

 private:
  int64_t locate(int64_t group, int64_t row, int count, char* own, Tile& tile, int64_t* pixels) const override;
  // Some rows of a tile that lie in one line, from the output `at` on. Gives how many input pixels the first window
  // can move on, plus one, before a tap enters or leaves the padding.
  int64_t locate_in_line(const int64_t* at, const float* channels, char* own, int first_row, int count,
                         bool is_whole_tile) const;
  void prepare_locator(char* own) const override;
  int64_t first_channel(int64_t group) const override { return group * columns; }
  int64_t weights_offset(int64_t group) const override;

  Window window_;
  Extent in_, out_, grid_;
  int64_t first_[3] = {0, 0, 0}, step_[3] = {1, 1, 1};
  int64_t channels_;  // of one group
  int64_t run_;       // how many neighbouring taps are read as one
  bool is_pointwise_;
};

}  // namespace NN2CODE_NAMESPACE
