// Depthwise windows that are 3, 5 or 7 wide, and square or one row, in 16 bits.
#pragma once

#include "choice.h"
#include "windows.h"

namespace NN2CODE_NAMESPACE {
namespace gpu {

std::vector<Method<ConvProblem>> depthwise_tile_methods(const ConvProblem& p, const Epilogue& e,
                                                        const std::string& recipe);

}  // namespace gpu
}  // namespace NN2CODE_NAMESPACE
