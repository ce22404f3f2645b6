// Notes our own kernels on the running model's tape.
#pragma once

#include "../kernels/loop.h"
#include "device.h"

namespace NN2CODE_NAMESPACE {
namespace gpu {

// One thread for each of `count` items, whose number the kernel gets first. Indices are 32-bit, which divide faster.
template <int Threads = 256, class... Parameters, class... Arguments>
void launch_each(void (*kernel)(unsigned, Parameters...), int64_t count, const Arguments&... arguments) {
  if (count > INT32_MAX) fail("a tensor on the GPU has more than 2^31 elements");
  device().tape.launch(kernel, {ceil_div(count, Threads), Threads}, static_cast<unsigned>(count), arguments...);
}

// How a generated loop is spread: each block of `threads` takes `points_in_a_block` of the points.
struct Spread {
  int64_t points;
  int points_in_a_block, threads;
};

// A generated loop takes its number of points, a pointer for each tensor, and then the sizes that are open.
template <class... Parameters, class... Arguments>
void run_loop(Context&, void (*loop)(unsigned, Parameters...), const Spread& spread, const Arguments&... arguments) {
  if (spread.points > INT32_MAX) fail("a tensor on the GPU has more than 2^31 elements");
  device().tape.launch(loop, {ceil_div(spread.points, spread.points_in_a_block), spread.threads},
                       static_cast<unsigned>(spread.points), argument<Parameters>(arguments)...);
}

}  // namespace gpu
}  // namespace NN2CODE_NAMESPACE
