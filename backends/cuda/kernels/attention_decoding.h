// Attention for a decoder's one new token, whose time is that of a few trips to memory.
#pragma once

#include "attention.cuh"

namespace NN2CODE_NAMESPACE {
namespace gpu {

// Its operands have one 16-bit type, and aligned rows.
bool try_decoding_attention(const AttentionProblem& p);

}  // namespace gpu
}  // namespace NN2CODE_NAMESPACE
