// A block's threads as coroutines, which take turns at each barrier and each exchange within a warp.
#pragma once

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <vector>

struct dim3 {
  unsigned x, y, z;
  dim3(unsigned first = 1) : x(first), y(1), z(1) {}
};

inline dim3 threadIdx, blockIdx, blockDim;

namespace emulated {

[[noreturn]] inline void die(const char* what) { std::fprintf(stderr, "emulated GPU: %s\n", what), std::abort(); }

// Saves the registers that a call must keep on this stack, and takes them from the other.
__attribute__((naked, noinline)) inline void change_stacks(void**, void*) {
  asm("push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15; mov %rsp, (%rdi); mov %rsi, %rsp;"
      "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp; ret");
}

struct Barrier {
  unsigned members = 0, waiting = 0, turn = 0;
  void open_if_full() {
    if (waiting && waiting == members) waiting = 0, ++turn;
  }
};

struct Copy {
  void* to;
  char bytes[16];
  unsigned group;
};

struct Thread {
  void* stack_pointer;
  bool is_done;
  unsigned exchanges, copy_groups;
  std::vector<Copy> copies;  // they land as late as they may
};

struct Block {
  static constexpr int kStackBytes = 64 << 10, kMostThreads = 1024, kSharedBytes = 227 << 10;
  Thread threads[kMostThreads];
  Barrier all, warps[kMostThreads / 32];
  alignas(16) char mail[2][kMostThreads][32];
  alignas(16) char shared[kSharedBytes + 64];
  alignas(16) char stacks[kMostThreads][kStackBytes];
  void* scheduler;
  const std::function<void()>* kernel;
  bool has_moved;
};
inline Block block;

inline Thread& self() { return block.threads[threadIdx.x]; }

inline void await(Barrier& barrier) {
  const unsigned turn = barrier.turn;
  ++barrier.waiting, barrier.open_if_full(), block.has_moved = true;
  while (barrier.turn == turn) change_stacks(&self().stack_pointer, block.scheduler);
}

// Gives every lane's `x`, until the lane's next exchange.
template <class T>
auto exchange(const T& x) {
  static_assert(sizeof x <= sizeof block.mail[0][0]);
  auto* mail = block.mail[self().exchanges++ % 2] + threadIdx.x / 32 * 32;
  if (block.warps[threadIdx.x / 32].members != 32) die("a lane left before an exchange");
  std::memcpy(mail[threadIdx.x % 32], &x, sizeof x);
  await(block.warps[threadIdx.x / 32]);
  return [mail](int lane) -> const T& { return *reinterpret_cast<const T*>(mail[lane]); };
}

inline void run_thread() {
  (*block.kernel)();
  self().is_done = block.has_moved = true;
  for (Barrier* barrier : {&block.all, &block.warps[threadIdx.x / 32]}) --barrier->members, barrier->open_if_full();
  change_stacks(&self().stack_pointer, block.scheduler);
}

// Every other block runs its threads backwards, which shows up a missing barrier.
inline void run_grid(unsigned blocks, unsigned threads, size_t shared_bytes, const std::function<void()>& kernel) {
  if (!blocks || !threads || threads % 32 || threads > Block::kMostThreads || shared_bytes > Block::kSharedBytes)
    die("a launch is out of bounds");
  block.kernel = &kernel, blockDim = threads;
  for (blockIdx.x = 0; blockIdx.x < blocks; ++blockIdx.x) {
    std::memset(block.shared, 0xff, shared_bytes + 64);
    block.all = {threads};
    for (unsigned i = 0; i < threads; ++i) {
      void** top = reinterpret_cast<void**>(block.stacks[i] + Block::kStackBytes - i % 32 * 128);
      top[-2] = reinterpret_cast<void*>(run_thread);
      block.threads[i] = {top - 8, false, 0, 0, {}}, block.warps[i / 32] = {32};
    }
    while (block.all.members) {
      bool has_any_moved = false;
      for (unsigned first = 0; first < threads; first += 32) {
        do {  // a warp runs ahead as far as it can
          block.has_moved = false;
          for (unsigned i = first; i < first + 32; ++i) {
            threadIdx.x = blockIdx.x % 2 ? threads - 1 - i : i;
            if (!self().is_done) change_stacks(&block.scheduler, self().stack_pointer);
          }
          has_any_moved |= block.has_moved;
        } while (block.has_moved);
      }
      if (!has_any_moved) die("the threads wait at different barriers");
    }
    for (int i = 0; i < 64; ++i) {
      if (block.shared[shared_bytes + i] != char(0xff)) die("a kernel wrote past its shared memory");
    }
  }
}

}  // namespace emulated
