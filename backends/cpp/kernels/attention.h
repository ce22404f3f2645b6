// softmax(queries * keys^T * scale + mask) * values, a block of keys at a time. Keys and values are read where they
// lie, once for all the heads that share them, and those that no query of a tile sees are not read.
#pragma once

#include "../runtime/context.h"
#include "scoring.h"

namespace NN2CODE_NAMESPACE {

// All are (..., heads, tokens, depth). Keys and values may be float16. The last axis of the others is contiguous.
void attention(Context& cx, const Strided& queries, const Strided& keys, const Strided& values, const Scoring& scoring,
               const Strided& y);

}  // namespace NN2CODE_NAMESPACE
