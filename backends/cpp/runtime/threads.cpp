#include "threads.h"

#if !defined(NN2CODE_NO_THREADS) && !defined(NN2CODE_JAVASCRIPT)
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <new>
#include <thread>
#include <utility>
#include <vector>
#ifdef NN2CODE_X86
#include <emmintrin.h>
#endif
#if (defined(__unix__) || defined(__APPLE__)) && !defined(__wasm__)
#define NN2CODE_FORKS
#include <pthread.h>
#endif

#include "cores.h"
#include "cpu.h"
#include "shares.h"
#endif

namespace NN2CODE_NAMESPACE {

#ifdef NN2CODE_JAVASCRIPT
// javascript.cpp has the pool.
#elif defined(NN2CODE_NO_THREADS)

ThreadPool::~ThreadPool() {}
int ThreadPool::default_size() { return 1; }
void ThreadPool::start(int) {}

void ThreadPool::run(int64_t tasks, Work work, const void* argument) {
  for (int64_t task = 0; task < tasks; ++task) work(argument, task, 0);
}

#else

namespace {

constexpr int kMostDefaultThreads = 8;  // one inference seldom gains from more
constexpr std::chrono::microseconds kSpinTime(300);

// These change only in a new child, which has one thread.
int forks = 0;
std::mutex* registry_lock = nullptr;

// Guards the list of teams and their counts of users. A child gets a new one, as a lost thread may hold its parent's.
std::mutex& registry() {
  [[maybe_unused]] static const bool is_ready = [] {
    static const auto renew = [] {
      alignas(std::mutex) static char room[sizeof(std::mutex)];
      registry_lock = new (room) std::mutex;
      ++forks;
    };
#ifdef NN2CODE_FORKS
    pthread_atfork(nullptr, nullptr, renew);
#endif
    renew();
    return true;
  }();
  return *registry_lock;
}

void relax() {
#if defined(NN2CODE_X86)
  _mm_pause();
#elif defined(NN2CODE_ARM64) && defined(NN2CODE_HAS_ASM)
  __asm__ volatile("yield");
#endif
}

// Whether `done` came true before the time to spin was up.
template <class Done>
bool spin_until(Done done) {
  if (done()) return true;
  const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
  do {
    for (int i = 0; i < 64; ++i) {
      relax();
      if (done()) return true;
    }
  } while (std::chrono::steady_clock::now() < deadline);
  return false;
}

}  // namespace

// A job is open while `epoch` is odd. The caller waits only for workers that joined it, so one that the system
// has not scheduled holds nothing up.
struct ThreadPool::Team {
  alignas(2 * kCacheLine) std::atomic<uint64_t> epoch{0};
  std::atomic<int> joined{0};
  Work work = nullptr;
  const void* argument = nullptr;
  alignas(2 * kCacheLine) std::atomic<int> sleepers{0};
  std::atomic<bool> stopping{false};
  std::vector<Share> shares;
  std::vector<std::thread> workers;
  std::mutex mutex;
  std::condition_variable alarm;
  const int born = forks;
  alignas(2 * kCacheLine) std::atomic<bool> is_taken{false};
  int users = 0;
  Team* next = nullptr;
  static inline Team* first = nullptr;

  explicit Team(int threads) : shares(threads) {}
  ~Team() {
    stopping = true;
    wake();
    for (std::thread& worker : workers) worker.join();
  }

  // One of this size that is not at work just now, or a new one.
  static Team* join(int threads) {
    const std::lock_guard<std::mutex> lock(registry());
    if (first && first->is_lost()) first = nullptr;
    Team* team = first;
    while (team && (team->shares.size() != static_cast<size_t>(threads) || team->is_taken)) team = team->next;
    if (!team) {
      std::unique_ptr<Team> made(new Team(threads));
      for (int thread = 1; thread < threads; ++thread) made->workers.emplace_back(&Team::serve, made.get(), thread);
      made->next = first;
      first = team = made.release();
    }
    ++team->users;
    return team;
  }

  void leave() {
    const std::lock_guard<std::mutex> lock(registry());
    if (is_lost() || --users) return;
    Team** link = &first;
    while (*link != this) link = &(*link)->next;
    *link = next;
    delete this;
  }

  // A forked child has none of the workers, which may still hold the mutex. It can only abandon the team.
  bool is_lost() const { return born != forks; }

  void drain(int thread) { drain_shares(shares.data(), static_cast<int>(shares.size()), thread, work, argument); }

  void serve(int thread) {
    const StandardFloats floats;
    uint64_t served = 0;
    while (!stopping) {
      uint64_t seen = 0;
      auto has_news = [&] { return ((seen = epoch) & 1 && seen != served) || stopping; };
      if (!spin_until(has_news)) {
        std::unique_lock<std::mutex> lock(mutex);
        ++sleepers;
        alarm.wait(lock, [&, last = seen] { return epoch > last + (last & 1) || stopping; });
        --sleepers;
        continue;
      }
      ++joined;
      if (seen & 1 && epoch == seen) drain(thread);
      --joined;
      served = seen;
    }
  }

  void wake() {
    {
      std::lock_guard<std::mutex> lock(mutex);
    }
    alarm.notify_all();
  }
};

ThreadPool::~ThreadPool() {
  if (team_) team_->leave();
}

int ThreadPool::default_size() { return static_cast<int>(within(usable_cores(), 1, kMostDefaultThreads)); }

void ThreadPool::start(int threads) {
  if (threads < 2) return;
  team_ = Team::join(threads);
  size_ = threads;
}

void ThreadPool::run(int64_t tasks, Work work, const void* argument) {
  if (!team_ || tasks < 2 || tasks > INT32_MAX) {
    for (int64_t task = 0; task < tasks; ++task) work(argument, task, 0);
    return;
  }
  while (team_->is_lost() || team_->is_taken.exchange(true, std::memory_order_acquire)) {
    std::exchange(team_, Team::join(size_))->leave();
  }
  Team& team = *team_;
  team.work = work;
  team.argument = argument;
  deal_out(team.shares.data(), size_, tasks);
  ++team.epoch;
  if (team.sleepers) team.wake();
  team.drain(0);
  ++team.epoch;
  while (!spin_until([&] { return team.joined == 0; })) std::this_thread::yield();
  team.is_taken.store(false, std::memory_order_release);
}

#endif

}  // namespace NN2CODE_NAMESPACE
