// The tile of a product whose weights are float16, on the Arm processors that compute in that type.
#pragma once

#include "tile.h"

namespace NN2CODE_NAMESPACE {

// Its `multiply` is null where the processor or the compiler has no such arithmetic.
TileKernel half_tile_kernel();

}  // namespace NN2CODE_NAMESPACE
