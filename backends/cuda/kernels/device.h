// The GPU's side of one created model: its memory, its tape, and what its layers have chosen.
#pragma once

#include <map>
#include <memory>

#include "../runtime/context.h"
#include "tape.h"
#include "tuning.h"

namespace NN2CODE_NAMESPACE {
namespace gpu {

class DeviceMemory {
 public:
  DeviceMemory() = default;
  DeviceMemory(const DeviceMemory&) = delete;
  ~DeviceMemory() { static_cast<void>(cudaFree(data_)); }

  // Growing loses the contents.
  char* reserve(int64_t bytes);
  char* data() const { return data_; }
  bool holds(const void* address) const {
    return reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(data_) < static_cast<uint64_t>(bytes_);
  }

 private:
  char* data_ = nullptr;
  int64_t bytes_ = 0;
};

// The host's memory, which the GPU writes without a further copy.
class PinnedMemory {
 public:
  PinnedMemory() = default;
  PinnedMemory(const PinnedMemory&) = delete;
  ~PinnedMemory() { static_cast<void>(cudaFreeHost(data_)); }

  // Growing loses the contents.
  char* reserve(int64_t bytes);

 private:
  void* data_ = nullptr;
  int64_t bytes_ = 0;
};

// What a layer chose for one set of sizes, or a library's handle.
struct Kept {
  virtual ~Kept() = default;
};

// The first number of a key. Handles come first, so that they are destroyed last.
enum KeptKind {
  kCudnnHandle,
  kCublasHandle,
  kConvChoice,
  kDepthwiseChoice,
  kMatmulChoice,
  kNarrowBias,
  kResizeTaps,
  kHopperMarker
};

// Host memory in which a kernel leaves the run's first failure. The texts are the host's.
struct Fault {
  const char *layer, *what;
  int64_t index, size;  // a size of -1 means that the message has no numbers
};

class Device final : public Accelerator {
 public:
  enum Scratch { operand, other_operand, sums, library, kScratchCount };
  static constexpr int kCounters = 4096;

  Tape tape;
  Tuning tuning;
  DeviceMemory arena, weights;
  bool allows_tf32 = false;
  bool run_waits = false;  // whether the current run ends by waiting for all its work
  int multiprocessors = 0;
  int architecture = 0;  // such as 80 or 90: what the kernels were compiled for, which may be older than the GPU

  Device() = default;
  Device(const Device&) = delete;
  ~Device();
  void open(cudaStream_t callers_stream);
  // Makes it the one whose model is running on this thread.
  void enter();
  static Device*& current();
  bool owns_stream() const { return owns_stream_; }

  char* allocate(int64_t bytes) override;
  void release(char* allocation) override;
  void copy(void* to, const void* from, int64_t bytes) override;
  bool owns(const void* address) const;
  char* scratch(Scratch which, int64_t bytes) { return scratch_[which].reserve(bytes); }
  // They are zero whenever no kernel runs.
  unsigned* counters() const { return reinterpret_cast<unsigned*>(counters_.data()); }

  // Launches a kernel whose last parameter is a `Fault*`.
  template <class Kernel, class... Arguments>
  void launch_check(Kernel kernel, const Grid& grid, const Arguments&... arguments) {
    tape.launch(kernel, grid, arguments..., fault_);
    if (!run_waits) tape.cut_here(checked_);
    is_checking_ = true;
  }
  // These play the tape, and fail if a check has. The first waits for all of it, the second for the checks alone.
  void wait();
  void wait_for_checks();
  // After a failure: what the tape holds still runs, and its own faults are dropped.
  void settle();

  template <class T, class Make>
  T& kept(const Key& key, Make make) {
    auto found = kept_.find(key);
    if (found == kept_.end()) found = kept_.emplace(key, make()).first;
    return static_cast<T&>(*found->second);
  }

 private:
  friend class DeviceMemory;
  void report_fault();

  int number_ = 0;
  bool owns_stream_ = false, is_checking_ = false;
  Fault* fault_ = nullptr;
  cudaEvent_t checked_ = nullptr;
  std::map<const char*, int64_t> owned_;
  DeviceMemory scratch_[kScratchCount], counters_;
  std::map<Key, std::unique_ptr<Kept>> kept_;
};

inline Device& device() { return *Device::current(); }

// As `Context` has them for the host.
inline Tensor arena(DType dtype, Sizes shape, int64_t offset) { return {device().arena.data() + offset, dtype, shape}; }
inline Tensor constant(DType dtype, Sizes shape, int64_t offset) {
  return {device().weights.data() + offset, dtype, shape};
}
template <class T>
const T* weights(int64_t offset) {
  return reinterpret_cast<const T*>(device().weights.data() + offset);
}

// The largest power of two, up to 16, that divides the address.
inline int64_t alignment_of(const void* address) {
  const uintptr_t bits = reinterpret_cast<uintptr_t>(address) | 16;
  return static_cast<int64_t>(bits & (0 - bits));
}

// A tensor as a kernel reads it, with any strides.
struct Operand : Strided {
  DType dtype;

  Operand(const Tensor& x) : Strided(x), dtype(x.dtype) {}
  Operand(const Strided& view, DType type) : Strided(view), dtype(type) {}
  // Some of the elements of a dense tensor.
  Operand(const Tensor& x, int64_t offset, Sizes shape, Sizes steps) : Operand(x.view(shape, offset)) {
    for (int axis = 0; axis < rank; ++axis) strides[axis] = steps.begin()[axis];
  }
};

}  // namespace gpu
}  // namespace NN2CODE_NAMESPACE
