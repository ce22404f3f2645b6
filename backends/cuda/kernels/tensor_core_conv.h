// Our own two-dimensional convolution of 16-bit floats on tensor cores, with any epilogue. The libraries' kernels
// win on large layers, and this one on thin or small ones.
#pragma once

#include "choice.h"
#include "windows.h"

namespace NN2CODE_NAMESPACE {
namespace gpu {

std::vector<Method<ConvProblem>> tensor_core_methods(const ConvProblem& p, const Epilogue& e,
                                                     const std::string& recipe);

}  // namespace gpu
}  // namespace NN2CODE_NAMESPACE
