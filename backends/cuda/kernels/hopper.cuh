// Hopper's own instructions: its copy engine, and the products that a group of four warps starts together. They exist
// only in code for sm_90a, so a kernel's body stands under `#ifdef __CUDA_ARCH_FEAT_SM90_ALL`.
#pragma once

#include "elements.cuh"
#include "tensor_map.h"

namespace NN2CODE_NAMESPACE {
namespace gpu {

constexpr int kGroupThreads = 128, kTileRowBytes = kTileWidth * 2, kTileAlignment = 8 * kTileRowBytes;

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

// Tells the compiler that a warp agrees on a number. It also knows that `is_elected` picks one thread.
__device__ inline int uniform(int x) { return __shfl_sync(kWholeWarp, x, 0); }
__device__ inline int warp_number() { return uniform(threadIdx.x / 32); }
__device__ inline bool is_elected() {
  unsigned is_this;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }" : "=r"(is_this));
  return is_this;
}

// A launch must ask for `kTileAlignment` spare bytes.
__device__ inline unsigned first_tile_address() {
  return (shared_address(dynamic_shared()) + kTileAlignment - 1) / kTileAlignment * kTileAlignment;
}

// In shared memory. A phase ends when so many threads and the expected bytes have arrived.
class Barrier {
 public:
  // Then synchronise the block.
  __device__ void start(int threads) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address()), "r"(threads) : "memory");
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  }
  __device__ void arrive() { asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address()) : "memory"); }
  // At this barrier's twin in a block of the cluster.
  __device__ void arrive_in(unsigned block) {
    asm volatile(
        "{ .reg .b32 a; mapa.shared::cluster.u32 a, %0, %1; mbarrier.arrive.shared::cluster.b64 _, [a]; }" ::"r"(
            address()),
        "r"(block)
        : "memory");
  }
  __device__ void arrive_expecting(int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address()), "r"(bytes) : "memory");
  }
  // Only for the current phase or the one before it.
  __device__ void await(unsigned phase) {
    for (unsigned has_ended = 0; !has_ended;) {
      asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
                   : "=r"(has_ended)
                   : "r"(address()), "r"(phase & 1)
                   : "memory");
    }
  }
  __device__ unsigned address() const { return shared_address(this); }

 private:
  uint64_t state_;
};

#define NN2CODE_COPY_TILE(rank, mode, place, ...)                          \
  asm volatile("cp.async.bulk.tensor." rank ".shared::cluster.global" mode \
               ".mbarrier::complete_tx::bytes [%0], " place::"r"(to),      \
               "l"(&map), "r"(done.address()), __VA_ARGS__                 \
               : "memory")

// Starts to copy the tile whose first element has these coordinates.
__device__ inline void copy_tile(unsigned to, const TensorMap& map, Barrier& done, int a, int b) {
  NN2CODE_COPY_TILE("2d", "", "[%1, {%3, %4}], [%2];", "r"(a), "r"(b));
}
__device__ inline void copy_tile(unsigned to, const TensorMap& map, Barrier& done, int a, int b, int c, int d) {
  NN2CODE_COPY_TILE("4d", "", "[%1, {%3, %4, %5, %6}], [%2];", "r"(a), "r"(b), "r"(c), "r"(d));
}
__device__ inline void copy_tile(unsigned to, const TensorMap& map, Barrier& done, int a, int b, int c, int d, int e) {
  NN2CODE_COPY_TILE("5d", "", "[%1, {%3, %4, %5, %6, %7}], [%2];", "r"(a), "r"(b), "r"(c), "r"(d), "r"(e));
}
// To the same place in both blocks of a pair.
__device__ inline void copy_tile_to_pair(unsigned to, const TensorMap& map, Barrier& done, int a, int b, int c, int d) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster [%0], [%1, {%3, "
      "%4, %5, %6}], [%2], %7;" ::"r"(to),
      "l"(&map), "r"(done.address()), "r"(a), "r"(b), "r"(c), "r"(d), "h"(uint16_t{3})
      : "memory");
}
// The first window starts at `left` and `top`, and the tap lies `across` and `down` from there.
__device__ inline void copy_windows(unsigned to, const TensorMap& map, Barrier& done, int channel, int left, int top,
                                    int image, uint16_t across, uint16_t down) {
  NN2CODE_COPY_TILE("4d", ".im2col", "[%1, {%3, %4, %5, %6}], [%2], {%7, %8};", "r"(channel), "r"(left), "r"(top),
                    "r"(image), "h"(across), "h"(down));
}

__device__ inline void prefetch(const TensorMap& map) { asm volatile("prefetch.tensormap [%0];" ::"l"(&map)); }

__device__ inline void synchronise_cluster() {
  asm volatile("fence.mbarrier_init.release.cluster; barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::
                   : "memory");
}

// Between two groups: one lets the other pass, and does not wait for it.
template <int Number>
__device__ inline void open_gate() {
  asm volatile("bar.arrive %0, 256;" ::"n"(Number) : "memory");
}
template <int Number>
__device__ inline void pass_gate() {
  asm volatile("bar.sync %0, 256;" ::"n"(Number) : "memory");
}

template <int Count>
__device__ inline void keep_only_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Count));
}
template <int Count>
__device__ inline void take_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Count));
}

// Names a tile to the tensor cores. If its rows are keys, columns 64 and on lie `next_tile` bytes further.
__device__ inline uint64_t tile_at(unsigned address, unsigned next_tile = 16) {
  constexpr uint64_t kSwizzled = uint64_t{1} << 62, kEightRows = uint64_t{kTileAlignment / 16} << 32;
  return kSwizzled | kEightRows | (next_tile / 16 << 16 | (address & 0x3ffff) / 16);
}

// Keeps the compiler from moving a use of these registers across the start or the end of products.
template <int N>
__device__ inline void pin(float (&sums)[N][4]) {
#pragma unroll
  for (int i = 0; i < N * 4; ++i) asm volatile("" : "+f"(sums[i / 4][i % 4])::"memory");
}

__device__ inline void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
__device__ inline void end_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int Unfinished>
__device__ inline void await_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Unfinished) : "memory");
}

// The instruction names each of its sums. The number is that of the columns.
#define NN2CODE_FOUR(use, i) use(sums[i][0]), use(sums[i][1]), use(sums[i][2]), use(sums[i][3])
#define NN2CODE_SIXTEEN(use, i) \
  NN2CODE_FOUR(use, i), NN2CODE_FOUR(use, i + 1), NN2CODE_FOUR(use, i + 2), NN2CODE_FOUR(use, i + 3)
#define NN2CODE_SUMS_32(use) NN2CODE_SIXTEEN(use, 0)
#define NN2CODE_SUMS_64(use) NN2CODE_SUMS_32(use), NN2CODE_SIXTEEN(use, 4)
#define NN2CODE_SUMS_96(use) NN2CODE_SUMS_64(use), NN2CODE_SIXTEEN(use, 8)
#define NN2CODE_SUMS_128(use) NN2CODE_SUMS_96(use), NN2CODE_SIXTEEN(use, 12)
#define NN2CODE_NAMES_32 "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15"
#define NN2CODE_NAMES_64 \
  NN2CODE_NAMES_32 ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define NN2CODE_NAMES_96 \
  NN2CODE_NAMES_64 ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47"
#define NN2CODE_NAMES_128 \
  NN2CODE_NAMES_96 ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define NN2CODE_WGMMA_OF(type, n, use, operands, ...)                                                                \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #n "k16.f32." type "." type " {" NN2CODE_NAMES_##n "}, " operands \
               : NN2CODE_SUMS_##n(use)                                                                               \
               : __VA_ARGS__)
#define NN2CODE_WGMMA(n, ...)                                                                      \
  if constexpr (N * 8 == n && std::is_same_v<T, Float16>) NN2CODE_WGMMA_OF("f16", n, __VA_ARGS__); \
  if constexpr (N * 8 == n && std::is_same_v<T, BFloat16>) NN2CODE_WGMMA_OF("bf16", n, __VA_ARGS__)

// A group's 64 x 16 times 16 x 8N, from a tile of rows and one of columns. Each warp has 16 rows of the sums, as
// `multiply_add` has them.
template <class T, int N>
__device__ inline void start_product(float (&sums)[N][4], uint64_t rows, uint64_t columns) {
  static_assert(N == 4 || N == 8 || N == 12 || N == 16);
  NN2CODE_WGMMA(32, "+f", "%16, %17, 1, 1, 1, 0, 0;", "l"(rows), "l"(columns));
  NN2CODE_WGMMA(64, "+f", "%32, %33, 1, 1, 1, 0, 0;", "l"(rows), "l"(columns));
  NN2CODE_WGMMA(96, "+f", "%48, %49, 1, 1, 1, 0, 0;", "l"(rows), "l"(columns));
  NN2CODE_WGMMA(128, "+f", "%64, %65, 1, 1, 1, 0, 0;", "l"(rows), "l"(columns));
}

// The same from registers. If `ByRows`, the other tile has the matrix's rows.
template <class T, bool Adds, bool ByRows, int N>
__device__ inline void start_product(float (&sums)[N][4], const unsigned (&a)[4], uint64_t other) {
  static_assert(N == 8 || (N == 16 && Adds));
#define NN2CODE_OPERANDS "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(other), "n"(int(Adds)), "n"(int(ByRows))
  if constexpr (Adds) {
    NN2CODE_WGMMA(64, "+f", "{%32, %33, %34, %35}, %36, %37, 1, 1, %38;", NN2CODE_OPERANDS);
    NN2CODE_WGMMA(128, "+f", "{%64, %65, %66, %67}, %68, %69, 1, 1, %70;", NN2CODE_OPERANDS);
  } else {
    NN2CODE_WGMMA(64, "=f", "{%32, %33, %34, %35}, %36, %37, 1, 1, %38;", NN2CODE_OPERANDS);
  }
}

#endif

}  // namespace gpu
}  // namespace NN2CODE_NAMESPACE
