// The instructions that CUDA C++ has no word for. Those of tensor cores need compute capability 8.0: before it they do
// nothing, and the host must not launch a kernel that has them.
#ifndef NN2CODE_CUDA_PRIMITIVES_CUH
#define NN2CODE_CUDA_PRIMITIVES_CUH

#include "../simd/halves.h"

#include <type_traits>

namespace NN2CODE_NAMESPACE {
namespace gpu {

// Every kernel calls this before it touches anything but weights. From Hopper on, it starts while the last one ends.
__device__ inline void await_inputs() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

__device__ inline char* dynamic_shared() {
  extern __shared__ uint4 memory[];
  return reinterpret_cast<char*>(memory);
}

// Good to about two units in the last place.
__device__ inline float quick_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

__device__ inline float quick_reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

__device__ inline float clamp_keeping_nan(float x, float low, float high) {
#if __CUDA_ARCH__ >= 800
  asm("max.NaN.f32 %0, %0, %1; min.NaN.f32 %0, %0, %2;" : "+f"(x) : "f"(low), "f"(high));
  return x;
#else
  return x = x < low ? low : x, x > high ? high : x;
#endif
}

// Two numbers as neighbouring 16-bit floats.
template <class T>
__device__ inline unsigned pair(float first, float second) {
#if __CUDA_ARCH__ >= 800
  unsigned both;
  if constexpr (std::is_same_v<T, Float16>) {
    asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(both) : "f"(first), "f"(second));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(both) : "f"(first), "f"(second));
  }
  return both;
#else
  return T::narrow(first).bits | unsigned{T::narrow(second).bits} << 16;
#endif
}

template <class T>
__device__ inline float half_of(unsigned both, bool is_second) {
  if constexpr (std::is_same_v<T, Float16>) {
    float first, second;
    asm("{ .reg .b16 a, b; mov.b32 {a, b}, %2; cvt.f32.f16 %0, a; cvt.f32.f16 %1, b; }"
        : "=f"(first), "=f"(second)
        : "r"(both));
    return is_second ? second : first;
  } else {
    return __uint_as_float(is_second ? both & 0xffff0000u : both << 16);
  }
}

// Without a branch, into which the compiler would move the words' first use.
template <int N>
__device__ inline void load_or_zero(unsigned (&words)[N], const void* from, bool exist) {
#define NN2CODE_LOAD_IF(load, place, condition, ...)                                                   \
  asm volatile("{ .reg .pred p; setp.ne.b32 p, " condition ", 0; @p ld.global" load ", [" place "]; }" \
               : __VA_ARGS__                                                                           \
               : "l"(from), "r"(int(exist)))
  for (unsigned& word : words) word = 0;
  if constexpr (N == 1) {
    NN2CODE_LOAD_IF(".b32 %0", "%1", "%2", "+r"(words[0]));
  } else if constexpr (N == 2) {
    NN2CODE_LOAD_IF(".v2.b32 {%0, %1}", "%2", "%3", "+r"(words[0]), "+r"(words[1]));
  } else {
    static_assert(N == 4);
    NN2CODE_LOAD_IF(".v4.b32 {%0, %1, %2, %3}", "%4", "%5", "+r"(words[0]), "+r"(words[1]), "+r"(words[2]),
                    "+r"(words[3]));
  }
}

// Sixteen bytes that are read once, and so should not push others out of the caches.
__device__ inline uint4 load_streaming(const uint4* from) {
  uint4 x;
  asm volatile("ld.global.nc.L1::no_allocate.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(x.x), "=r"(x.y), "=r"(x.z), "=r"(x.w)
               : "l"(from));
  return x;
}

#if __CUDA_ARCH__ >= 800
#define NN2CODE_AMPERE(...) __VA_ARGS__
#else
#define NN2CODE_AMPERE(...)
#endif

__device__ inline unsigned shared_address(const void* p) { return static_cast<unsigned>(__cvta_generic_to_shared(p)); }

// Starts to copy sixteen bytes to shared memory.
__device__ inline void copy_or_zero(void* to, const void* from, bool exists) {
  NN2CODE_AMPERE(asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)), "l"(from),
                              "r"(exists ? 16 : 0) : "memory"));
}

__device__ inline void end_copy_group() { NN2CODE_AMPERE(asm volatile("cp.async.commit_group;" :: : "memory")); }

template <int Unfinished>
__device__ inline void await_copy_groups() {
  NN2CODE_AMPERE(asm volatile("cp.async.wait_group %0;" ::"n"(Unfinished) : "memory"));
}

// Four matrices of 8 x 8 from shared memory. Each lane names one row of them.
__device__ inline void load_fragments(unsigned (&r)[4], const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
               : "r"(shared_address(row))
               : "memory");
}

__device__ inline void load_transposed_fragments(unsigned (&r)[4], const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
               : "r"(shared_address(row))
               : "memory");
}

#define NN2CODE_MMA(type)                                                                                            \
  NN2CODE_AMPERE(asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                                          \
                     ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" : "+f"(sum[0]),          \
                     "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3]) : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), \
                     "r"(b1)))

// A warp's 16 x 16 times 16 x 8.
template <class T>
__device__ inline void multiply_add(float (&sum)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
  if constexpr (std::is_same_v<T, Float16>) {
    NN2CODE_MMA("f16");
  } else {
    NN2CODE_MMA("bf16");
  }
}

}  // namespace gpu
}  // namespace NN2CODE_NAMESPACE

#endif
