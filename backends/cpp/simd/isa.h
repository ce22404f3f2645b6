// What the primitives of every instruction set share.
#pragma once

#include "../runtime/cpu.h"

#include <cfloat>
#include <cmath>
#include <cstring>
#include <type_traits>

#include "halves.h"

// Functions defined between these two may use the named instructions. MSVC always allows that, and Arm's further
// instructions are given by their encodings.
#define NN2CODE_PRAGMA(text) _Pragma(#text)
#if defined(NN2CODE_OWN_FLAGS) || !defined(NN2CODE_X86) || !(defined(__clang__) || defined(__GNUC__))
#define NN2CODE_BEGIN_TARGET(features)
#define NN2CODE_END_TARGET
#elif defined(__clang__)
#define NN2CODE_BEGIN_TARGET(features) \
  NN2CODE_PRAGMA(clang attribute push(__attribute__((target(features))), apply_to = function))
#define NN2CODE_END_TARGET NN2CODE_PRAGMA(clang attribute pop)
#else
#define NN2CODE_BEGIN_TARGET(features) NN2CODE_PRAGMA(GCC push_options) NN2CODE_PRAGMA(GCC target(features))
#define NN2CODE_END_TARGET NN2CODE_PRAGMA(GCC pop_options)
#endif

// The turns of the next loop may run at once. Clang finds that out by itself.
#if defined(__GNUC__) && !defined(__clang__)
#define NN2CODE_INDEPENDENT _Pragma("GCC ivdep")
#else
#define NN2CODE_INDEPENDENT
#endif

#ifdef __clang__
#define NN2CODE_ROLLED _Pragma("nounroll")
#else
#define NN2CODE_ROLLED
#endif

#if defined(__GNUC__) || defined(__clang__)
#define NN2CODE_LIKELY(condition) __builtin_expect(condition, 1)
#else
#define NN2CODE_LIKELY(condition) (condition)
#endif

// Hides a pointer or counter from the optimiser, which would spend more on setting up a short loop than on running it.
#ifdef NN2CODE_HAS_ASM
#define NN2CODE_OPAQUE(value) __asm__ volatile("" : "+r"(value))
#else
#define NN2CODE_OPAQUE(value) static_cast<void>(value)
#endif

// Makes the compiler finish a vector here, in a register, and not merge it into the operations that follow.
#if defined(NN2CODE_HAS_ASM) && defined(NN2CODE_ARM64)
#define NN2CODE_PIN(vector) __asm__("" : "+w"(vector))
#elif defined(NN2CODE_HAS_ASM) && !defined(NN2CODE_PIN)
#define NN2CODE_PIN(vector) __asm__("" : "+v"(vector))
#elif !defined(NN2CODE_PIN)
#define NN2CODE_PIN(vector)
#endif

namespace NN2CODE_NAMESPACE {

// In place of a number of lanes, where a vector is known to be whole.
struct AllLanes {};

constexpr float kLaneNumbers[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};

// Adding it and cutting toward zero rounds halves away from zero, and nothing below them.
constexpr double kJustBelowHalf = 0x1.fffffffffffffp-2;

NN2CODE_INLINE int32_t read_word(const void* p) {
  int32_t x;
  std::memcpy(&x, p, sizeof x);
  return x;
}

// Fewer than `Limit` bytes, which is at most 16.
template <int Limit>
NN2CODE_INLINE void copy_few(uint8_t* to, const uint8_t* from, int count) {
  if (Limit > 8 && count & 8) std::memcpy(to, from, 8), to += 8, from += 8;
  if (Limit > 4 && count & 4) std::memcpy(to, from, 4), to += 4, from += 4;
  if (count & 2) std::memcpy(to, from, 2), to += 2, from += 2;
  if (count & 1) *to = *from;
}

}  // namespace NN2CODE_NAMESPACE
