// One or two rows times constant floats of (columns, depth).
#pragma once

#include "epilogue.h"

namespace NN2CODE_NAMESPACE {
namespace gpu {

// False if it does not apply.
bool try_matvec(const Tensor& x, const Tensor& weights, const Epilogue& epilogue, const Tensor& y);

}  // namespace gpu
}  // namespace NN2CODE_NAMESPACE
