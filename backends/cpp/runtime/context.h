// What a model's layers run with: its weights, memory and threads.
#pragma once

#include <new>

#include "cpu.h"
#include "failure.h"
#include "memory.h"
#include "tensor.h"
#include "threads.h"
#include "weights.h"

namespace NN2CODE_NAMESPACE {

// A kernel's temporary memory: a part that all threads share, and one for each.
struct Workspace {
  char* shared;
  char* first_own;
  int64_t own_bytes;

  char* own(int thread) const { return first_own + thread * own_bytes; }
};

// Sees the result of each layer; see dump.h.
class Recorder {
 public:
  virtual void expect(const Tensor& result) = 0;
  // The results that were expected are finished.
  virtual void flush() = 0;

 protected:
  ~Recorder() = default;
};

class Context {
 public:
  Cpu cpu;
  bool is_odd_trip = false;  // of the innermost loop
  Recorder* recorder = nullptr;

  // Marks the start of a layer, for errors and profiles, and names its results, for a dump.
  Context& at(const char* layer);
  Context& at(const char* layer, const Tensor& result);
  Context& gives(const Tensor& result);
  [[noreturn]] void fail_layer(const char* what, int64_t a, int64_t b) const;
  [[noreturn]] void fail_layer(const char* what) const;
  void require_equal(int64_t a, int64_t b, const char* layer, const char* what);
  void require_at_least(int64_t a, int64_t b, const char* layer, const char* what);
  void require_stretches(int64_t a, int64_t b, const char* layer, const char* what);

  template <class T>
  const T* weights(int64_t offset) const {
    return reinterpret_cast<const T*>(weights_.data() + offset);
  }
  Tensor constant(DType dtype, Sizes shape, int64_t offset) const;
  // A tensor of fixed size, at its planned place.
  Tensor arena(DType dtype, Sizes shape, int64_t offset) const;
  // A tensor of open size. It takes over a slot whose last tensor is dead.
  Tensor slot(DType dtype, Sizes shape, int index);
  Tensor copy_to_slot(const Tensor& tensor, int index);
  // What the functions of a model's blocks hand on to each other.
  template <class Frame>
  Frame& frame(int index) {
    return *new (memory_.reserve(slots_[index], sizeof(Frame))) Frame;
  }

  // A state, or a value that a loop carries, lives in slot `index` or the next. These two leave `old` as it is.
  // `keep` gives the next value a place there, unless it has one.
  Tensor keep(const Tensor& next, const Tensor& old, int index);
  // A longer tensor that starts with the elements of `old`. They move only when their slot is full.
  Tensor extend(const Tensor& old, Sizes shape, int index);
  // A state that is a window of history, in the ring of slot `index`, where `block` bytes may follow it. What has
  // passed the `period` is copied one period earlier, so that the window can start over there.
  Tensor in_ring(const Tensor& old, int64_t block, int64_t period, int index);
  // The number of a loop's trip, as a tensor.
  Tensor start_trip(const int64_t& trip);
  // Puts `row` at `index` on the first axis of `stack`.
  void store_row(const Tensor& row, int64_t index, const Tensor& stack);

  // Valid until the next request for more.
  Workspace workspace(int64_t shared_bytes, int64_t own_bytes);

  int threads() const { return pool_.size(); }
  // How many threads are worth waking for about this many cycles of work.
  int threads_for(int64_t cycles) const;

  // How many tasks to cut that work into. With several each, threads can help a slow one; but data that changes
  // threads must change caches too, which costs short work more than the help saves.
  static int64_t tasks_for(int64_t cycles, int64_t threads);

  // Calls `work(task, thread)` for each task.
  template <class Work>
  void parallel(int64_t tasks, int threads, const Work& work) {
    if (threads < 2) {
      for (int64_t task = 0; task < tasks; ++task) work(task, 0);
      return;
    }
    auto call = [](const void* self, int64_t task, int thread) { (*static_cast<const Work*>(self))(task, thread); };
    pool_.run(tasks, call, &work);
  }

  // Calls `work(begin, end, thread)` on ranges that cover `count` items of about `cycles` each.
  template <class Work>
  void parallel_ranges(int64_t count, int64_t cycles, const Work& work) {
    const int threads = threads_for(count * cycles);
    const int64_t tasks = least(count, tasks_for(count * cycles, threads));
    parallel(tasks, threads,
             [&](int64_t task, int thread) { work(count * task / tasks, count * (task + 1) / tasks, thread); });
  }

 protected:
  Memory memory_;
  Weights weights_;
  ThreadPool pool_;
  Block arena_, workspace_;
  Block* slots_ = nullptr;
  int growing_slots_ = 0;  // one of these first slots that must grow makes room for so many rows
  int64_t room_for_rows_ = 0;
  const char* layer_ = "";
  void (*observer_)(void* user, const char* layer) = nullptr;
  void* observer_argument_ = nullptr;
};

}  // namespace NN2CODE_NAMESPACE
