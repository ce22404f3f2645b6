// A convolution, alone or with its bias, residual and activation, as one of cuDNN's graph plans. Sums are float32.
#pragma once

#include "choice.h"
#include "windows.h"

namespace NN2CODE_NAMESPACE {
namespace gpu {

int64_t cudnn_version();
std::vector<Method<ConvProblem>> cudnn_methods(const ConvProblem& p, const Epilogue& e, const std::string& recipe);

}  // namespace gpu
}  // namespace NN2CODE_NAMESPACE
