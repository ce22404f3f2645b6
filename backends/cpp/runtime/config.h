// What a build may choose, and what differs between compilers.
//
//   NN2CODE_NO_THREADS   everything runs on the calling thread
//   NN2CODE_NO_FILES     weights come from memory only
//   NN2CODE_NO_HEAP      all memory comes from the caller's arena; implies the two above
//   NN2CODE_ONLY_AVX512, NN2CODE_ONLY_AVX2, NN2CODE_ONLY_PORTABLE
//                        one set of kernels, for the instructions that the compiler's own flags allow
//   NN2CODE_CHECKSUM_LIMIT
//                        the most bytes of weights that are read through and checked as a model is created
#pragma once

#include "exact_math.h"  // before every other header

#include <cstddef>
#include <cstdint>

// Each model has the library in a namespace of its own, so that several link into one program. CMake names one
// that equal libraries share.
#if !defined(NN2CODE_NAMESPACE) && defined(NN2CODE_SHARED_NAMESPACE)
#define NN2CODE_PASTE(a, b) a##b
#define NN2CODE_JOIN(a, b) NN2CODE_PASTE(a, b)
#define NN2CODE_NAMESPACE NN2CODE_JOIN(NN2CODE_SHARED_NAMESPACE, NN2CODE_SHARED_SUFFIX)
#elif !defined(NN2CODE_NAMESPACE)
#include "namespace.h"
#endif

#ifdef NN2CODE_NO_HEAP
#ifndef NN2CODE_NO_THREADS
#define NN2CODE_NO_THREADS
#endif
#ifndef NN2CODE_NO_FILES
#define NN2CODE_NO_FILES
#endif
#endif

#ifndef NN2CODE_CHECKSUM_LIMIT
#define NN2CODE_CHECKSUM_LIMIT (256 << 20)
#endif

#if defined(__x86_64__) || (defined(_M_X64) && !defined(_M_ARM64EC))
#define NN2CODE_X86
#elif defined(__aarch64__) || defined(_M_ARM64)
#define NN2CODE_ARM64
#endif

#if defined(__cpp_exceptions) || defined(_CPPUNWIND)
#define NN2CODE_EXCEPTIONS
#endif

#if defined(__GNUC__) || defined(__clang__)  // clang-cl does not define the first
#define NN2CODE_HAS_ASM
#endif

// NN2CODE_STRAIGHT marks a long list of calls that runs once, and would take long to optimise.
#if defined(__clang__)
#define NN2CODE_INLINE inline __attribute__((always_inline))
#define NN2CODE_INLINE_LAMBDA __attribute__((always_inline))
#define NN2CODE_NOINLINE __attribute__((noinline))
#define NN2CODE_UNROLL _Pragma("unroll")
#define NN2CODE_STRAIGHT __attribute__((optnone))
#elif defined(__GNUC__)
#define NN2CODE_INLINE inline __attribute__((always_inline))
#define NN2CODE_INLINE_LAMBDA __attribute__((always_inline))
#define NN2CODE_NOINLINE __attribute__((noinline))
#define NN2CODE_UNROLL _Pragma("GCC unroll 32")
#define NN2CODE_STRAIGHT __attribute__((optimize("O0")))
#else
#define NN2CODE_INLINE __forceinline
#define NN2CODE_INLINE_LAMBDA
#define NN2CODE_NOINLINE __declspec(noinline)
#define NN2CODE_UNROLL
#define NN2CODE_STRAIGHT
#endif

// Marks a function that the kernels of a GPU call too.
#ifdef __CUDACC__
#define NN2CODE_ANYWHERE __host__ __device__
#else
#define NN2CODE_ANYWHERE
#endif

namespace NN2CODE_NAMESPACE {

constexpr int64_t kCacheLine = 64;

constexpr int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }
constexpr int64_t most(int64_t a, int64_t b) { return a > b ? a : b; }
constexpr int64_t within(int64_t x, int64_t low, int64_t high) { return least(most(x, low), high); }
constexpr int64_t floor_div(int64_t a, int64_t b) { return b ? a / b - (a % b != 0 && (a < 0) != (b < 0)) : 0; }
constexpr int64_t ceil_div(int64_t a, int64_t b) { return -floor_div(-a, b); }
constexpr int64_t round_up(int64_t a, int64_t unit) { return ceil_div(a, unit) * unit; }
constexpr int64_t broadcast_size(int64_t a, int64_t b) { return a == 1 ? b : a; }

// Keeps a product from being fused with the sum that follows, which would round otherwise.
template <class Float>
NN2CODE_INLINE Float unfused(Float x) {
#if defined(NN2CODE_HAS_ASM) && defined(NN2CODE_X86)
  __asm__("" : "+x"(x));
#elif defined(NN2CODE_HAS_ASM)
  __asm__("" : "+m"(x));
#endif
  return x;
}

}  // namespace NN2CODE_NAMESPACE
