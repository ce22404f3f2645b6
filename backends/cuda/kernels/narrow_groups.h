// A window of nine taps over groups of 32 channels in and out, in 16 bits. A warp keeps its group's weights in
// registers, so the layer runs at about the speed of memory. Narrower groups are merged at conversion.
#pragma once

#include "choice.h"
#include "windows.h"

namespace NN2CODE_NAMESPACE {
namespace gpu {

std::vector<Method<ConvProblem>> narrow_group_methods(const ConvProblem& p, const Epilogue& e,
                                                      const std::string& recipe);

}  // namespace gpu
}  // namespace NN2CODE_NAMESPACE
