#include "javascript.h"

#ifdef NN2CODE_JAVASCRIPT
#include <cstdlib>

#include "interface.h"
#include "shares.h"
#include "threads.h"

#define NN2CODE_EXPORT(name) __attribute__((used, export_name(#name))) name

__asm__(".globaltype __stack_pointer, i32");

namespace NN2CODE_NAMESPACE {
namespace {

constexpr int kMostShares = 64, kSpins = 1 << 18;

// An instance of the module holds one model. The ES module starts its workers, each of which calls `serve`.
// A job is open while `epoch` is odd. The caller never sleeps, which a page may not.
struct {
  alignas(2 * kCacheLine) std::atomic<int> epoch{0};
  std::atomic<int> joined{0}, sleepers{0};
  ThreadPool::Work work = nullptr;
  const void* argument = nullptr;
  int threads = 0;
  size_t pages = 0;
  Share shares[kMostShares];
} job;

int* epoch_address() { return reinterpret_cast<int*>(&job.epoch); }

}  // namespace

ThreadPool::~ThreadPool() {}
int ThreadPool::default_size() { return 1; }
void ThreadPool::start(int threads) { size_ = job.threads = static_cast<int>(least(threads, kMostShares)); }

void ThreadPool::run(int64_t tasks, Work work, const void* argument) {
  if (size_ < 2 || tasks < 2 || tasks > INT32_MAX) {
    for (int64_t task = 0; task < tasks; ++task) work(argument, task, 0);
    return;
  }
  job.work = work, job.argument = argument, job.pages = __builtin_wasm_memory_size(0);
  deal_out(job.shares, size_, tasks);
  ++job.epoch;
  if (job.sleepers) __builtin_wasm_memory_atomic_notify(epoch_address(), kMostShares);
  drain_shares(job.shares, size_, 0, work, argument);
  ++job.epoch;
  while (job.joined) continue;
}

namespace javascript {

void NN2CODE_EXPORT(serve)(int thread) {
  for (int served = 0, spins = kSpins;;) {
    const int seen = job.epoch;
    if (seen & 1 && seen != served) {
      ++job.joined;
      if (job.epoch == seen) {
        // An engine may be late in telling this thread that the memory has grown.
        if (__builtin_wasm_memory_size(0) < job.pages) __builtin_wasm_memory_grow(0, 0);
        drain_shares(job.shares, job.threads, thread, job.work, job.argument);
      }
      --job.joined;
      served = seen, spins = 0;
    } else if (++spins > kSpins) {
      ++job.sleepers;
      __builtin_wasm_memory_atomic_wait32(epoch_address(), seen, -1);
      --job.sleepers;
      spins = 0;
    }
  }
}

void* NN2CODE_EXPORT(allocate)(size_t bytes) {
  void* memory = nullptr;
  return posix_memalign(&memory, kCacheLine, bytes) ? nullptr : memory;
}
void NN2CODE_EXPORT(release)(void* memory) { std::free(memory); }
void NN2CODE_EXPORT(invoke)(void (*work)(void*), void* argument) { work(argument); }
nn2code_observer NN2CODE_EXPORT(observer)() { return mark; }

void* NN2CODE_EXPORT(get_stack)() {
  void* top;
  __asm__ volatile("global.get __stack_pointer\nlocal.set %0" : "=r"(top));
  return top;
}
void NN2CODE_EXPORT(set_stack)(void* top) { __asm__ volatile("local.get %0\nglobal.set __stack_pointer" : : "r"(top)); }

}  // namespace javascript
}  // namespace NN2CODE_NAMESPACE
#endif
