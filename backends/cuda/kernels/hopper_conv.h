// Products and flat convolutions in 16 bits with Hopper's own instructions, and the usual epilogues.
#pragma once

#include "choice.h"
#include "windows.h"

namespace NN2CODE_NAMESPACE {
namespace gpu {

std::vector<Method<ConvProblem>> hopper_methods(const ConvProblem& p, const Epilogue& e, const std::string& recipe);

}  // namespace gpu
}  // namespace NN2CODE_NAMESPACE
