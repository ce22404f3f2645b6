// Attention for many queries with Hopper's own instructions.
#pragma once

#include "attention.cuh"

namespace NN2CODE_NAMESPACE {
namespace gpu {

// Its operands have one 16-bit type, and aligned rows.
bool try_hopper_attention(const AttentionProblem& p);

}  // namespace gpu
}  // namespace NN2CODE_NAMESPACE
