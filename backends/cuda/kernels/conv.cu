#include "conv.h"

#include "cudnn_plan.h"
#include "hopper_conv.h"
#include "narrow_groups.h"
#include "tensor_core_conv.h"
#include "transfers.h"
#include "windows.cuh"

namespace NN2CODE_NAMESPACE {
namespace gpu {
namespace {

__global__ void direct_kernel(unsigned count, ConvProblem p, Epilogue e) {
  await_inputs();
  if (thread_index() >= count) return;
  const Place place(p, thread_index(), 1);
  const int depth = p.channels / p.groups, first = place.channel / (p.outputs / p.groups) * depth;
  const int64_t filter = int64_t{place.channel} * p.size[0] * p.size[1] * p.size[2];
  float sum[1] = {};
  place.each_tap(p, [&](int tap, int64_t pixel) {
    for (int c = 0; c < depth; ++c)
      sum[0] += read(p.x, p.x_dtype, pixel + first + c) * read(p.weights, p.weights_dtype, (filter + tap) * depth + c);
  });
  Finisher<1>(e, place.channel, p.y, p.y_dtype)(sum, place.result(p));
}

struct Folding {
  const void* x;
  DType x_dtype, y_dtype;
  int64_t strides[4];
  int height, width, channels, side, top, left, new_height, new_width, packs, unused;
};

__global__ void fold_kernel(unsigned count, Folding f, void* y) {
  await_inputs();
  const unsigned index = thread_index(), pixel = index / f.packs;
  if (index >= count) return;
  const int column = pixel % f.new_width * f.side - f.left, row = pixel / f.new_width % f.new_height * f.side - f.top;
  const int64_t image = pixel / f.new_width / f.new_height * f.strides[0];
  int channel = index % f.packs * 8 % f.channels, tap = index % f.packs * 8 / f.channels;
  float values[8];
#pragma unroll
  for (int j = 0; j < 8; ++j) {
    const unsigned i = row + tap / 2, k = column + tap % 2;  // a square has one pixel or four
    const bool exists = tap < f.side * f.side && i < f.height && k < f.width;
    values[j] = exists ? read(f.x, f.x_dtype, image + i * f.strides[1] + k * f.strides[2] + channel * f.strides[3]) : 0;
    if (++channel == f.channels) channel = 0, ++tap;
  }
  write_floats(y, f.y_dtype, int64_t{index} * 8, values);
}

// Takes every convolution, slowly.
void direct_conv(const ConvProblem& p, const Epilogue& e) { launch_each(direct_kernel, p.pixels() * p.outputs, p, e); }

void run(const ConvProblem& p, const Epilogue& e) {
  Key key = p.key(kConvChoice);
  key.push_back(cudnn_version());
  run_fastest<ConvProblem>(
      key, {{'t', tensor_core_methods}, {'h', hopper_methods}, {'g', narrow_group_methods}, {'d', cudnn_methods}},
      direct_conv, p, e);
}

}  // namespace

void conv(Context&, const Tensor& x, const Tensor& weights, const Window& window, int64_t groups,
          const Epilogue& epilogue, const Tensor& y) {
  if (!y.size()) return;
  Tensor input = x;
  if (x.dtype != weights.dtype) {
    input.dtype = weights.dtype;
    input.data = device().scratch(Device::operand, input.bytes());
    copy(x, input);
  }
  run(ConvProblem(input, weights, window, groups, y), epilogue);
}

void first_conv(Context&, const Operand& x, const Tensor& weights, int side, Sizes before, const Epilogue& epilogue,
                const Tensor& y) {
  if (!y.size()) return;
  Tensor folded(nullptr, weights.dtype,
                {y.dim(0), y.dim(1) + weights.dim(1) - 1, y.dim(2) + weights.dim(2) - 1, weights.dim(3)});
  folded.data = device().scratch(Device::operand, folded.bytes());
  Folding f = {};
  f.x = x.data, f.x_dtype = x.dtype, f.y_dtype = folded.dtype;
  std::memcpy(f.strides, x.strides, sizeof f.strides);
  f.height = int(x.sizes[1]), f.width = int(x.sizes[2]), f.channels = int(x.sizes[3]);
  f.side = side, f.top = int(before.begin()[0]), f.left = int(before.begin()[1]);
  f.new_height = int(folded.dim(1)), f.new_width = int(folded.dim(2)), f.packs = int(folded.dim(3) / 8);
  launch_each(fold_kernel, folded.size() / 8, f, folded.data);
  run(ConvProblem(folded, weights, Window({weights.dim(1), weights.dim(2)}), 1, y), epilogue);
}

}  // namespace gpu
}  // namespace NN2CODE_NAMESPACE
