// Attention on tensor cores.
#pragma once

#include "../runtime/config.h"

namespace NN2CODE_NAMESPACE {
namespace gpu {

struct AttentionProblem;

// False if the operands are not for tensor cores.
bool try_tensor_core_attention(const AttentionProblem& problem);

}  // namespace gpu
}  // namespace NN2CODE_NAMESPACE
