// Convolution of each channel by itself. All tensors may be pitched.
#pragma once

#include "epilogue.h"
#include "packed.h"
#include "tile.h"
#include "window.h"

namespace NN2CODE_NAMESPACE {

// Weights are [channels / kPanel][taps][kPanel]: one packed matrix, with a row for each tap.
void depthwise(Context& cx, const Tensor& x, const Packed& weights, const Window& window, const Epilogue& epilogue,
               const Tensor& y);
// For float32 weights of [channels][taps] that are only known at run time.
void depthwise(Context& cx, const Tensor& x, const Tensor& weights, const Window& window, const Epilogue& epilogue,
               const Tensor& y);

// Computes a few neighbouring outputs at once, so that they share their loads.
class Depthwise {
 public:
  struct Strip;

  Depthwise(Isa isa, const Tensor& x, const Packed& weights, const Window& window, const Epilogue& epilogue,
            const Tensor& y);

  int64_t own_bytes() const;
  void prepare(char* own) const;
  // Channels `first` to `first + count` of one line. `from` and `to` start at channel `first`, a multiple of kPanel.
  void run_line(const Lines& from, int64_t line, float* to, int64_t to_pitch, int64_t first, int64_t count,
                char* own) const;

 private:
  Isa isa_;
  Packed weights_;
  Window window_;
  const Epilogue& epilogue_;
  Extent in_, out_;
  int64_t channels_;
  int64_t width_;    // how many taps of a line slide together; 1 where the outputs share no inputs
  int64_t pixels_;   // outputs in a strip
  int64_t columns_;  // inputs under a strip
  void (*kernel_)(const Strip&);
};

}  // namespace NN2CODE_NAMESPACE
