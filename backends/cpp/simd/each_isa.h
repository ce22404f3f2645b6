// Compiles the file that NN2CODE_KERNELS names once for each instruction set, each time in a namespace that
// has that set's `Vec`. Include it last and once: every other header must come before, so that no inline
// function which the linker may share is compiled with instructions that some processors lack.

#include "isa.h"

// What is built on each set's `Vec`: by default, the functions of floats.
#ifndef NN2CODE_ON_AVX512
#define NN2CODE_ON_AVX512 "math.inl"
#define NN2CODE_ON_AVX2 "math.inl"
#define NN2CODE_ON_NEON "math.inl"
#define NN2CODE_ON_PORTABLE "math.inl"
#endif

#ifdef NN2CODE_HAS_AVX512
NN2CODE_BEGIN_TARGET("avx512f,avx512dq,avx512bw,avx512vl,avx2,fma,f16c")
namespace NN2CODE_NAMESPACE {
namespace {
namespace avx512 {
#include "avx512.inl"
#include NN2CODE_ON_AVX512
#include NN2CODE_KERNELS
}  // namespace avx512
}  // namespace
}  // namespace NN2CODE_NAMESPACE
NN2CODE_END_TARGET
#endif

#ifdef NN2CODE_HAS_AVX2
NN2CODE_BEGIN_TARGET("avx2,fma,f16c")
namespace NN2CODE_NAMESPACE {
namespace {
namespace avx2 {
#include "avx2.inl"
#include NN2CODE_ON_AVX2
#include NN2CODE_KERNELS
}  // namespace avx2
}  // namespace
}  // namespace NN2CODE_NAMESPACE
NN2CODE_END_TARGET
#endif

#ifdef NN2CODE_HAS_NEON
namespace NN2CODE_NAMESPACE {
namespace {
namespace neon {
#include "neon.inl"
#include NN2CODE_ON_NEON
#include NN2CODE_KERNELS
}  // namespace neon
}  // namespace
}  // namespace NN2CODE_NAMESPACE
#endif

#ifdef NN2CODE_HAS_PORTABLE
namespace NN2CODE_NAMESPACE {
namespace {
namespace portable {
#include "portable.inl"
#include NN2CODE_ON_PORTABLE
#include NN2CODE_KERNELS
}  // namespace portable
}  // namespace
}  // namespace NN2CODE_NAMESPACE
#endif
