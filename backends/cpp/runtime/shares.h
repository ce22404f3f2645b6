// How threads share out the tasks of one job.
#pragma once

#include "config.h"

#include <atomic>

namespace NN2CODE_NAMESPACE {

// A thread's tasks, as two 32-bit ends in one word. The owner takes from the front and helpers from the back.
struct alignas(2 * kCacheLine) Share {
  std::atomic<uint64_t> ends{0};

  int64_t take(bool from_front) {
    uint64_t seen = ends.load(std::memory_order_relaxed);
    while (true) {
      const uint64_t front = seen >> 32, back = seen & 0xffffffff;
      if (front >= back) return -1;
      const uint64_t left = from_front ? seen + (uint64_t{1} << 32) : seen - 1;
      if (ends.compare_exchange_weak(seen, left, std::memory_order_relaxed)) return from_front ? front : back - 1;
    }
  }
};

inline void deal_out(Share* shares, int threads, int64_t tasks) {
  for (int thread = 0; thread < threads; ++thread) {
    const uint64_t front = ceil_div(tasks * thread, threads), back = ceil_div(tasks * (thread + 1), threads);
    shares[thread].ends.store(front << 32 | back, std::memory_order_relaxed);
  }
}

// Does the thread's own tasks, and then helps the others.
template <class Work>
void drain_shares(Share* shares, int threads, int thread, Work work, const void* argument) {
  for (int i = 0; i < threads; ++i) {
    Share& share = shares[(thread + i) % threads];
    for (int64_t task; (task = share.take(i == 0)) >= 0;) work(argument, task, thread);
  }
}

}  // namespace NN2CODE_NAMESPACE
