#include "device.h"

#include <string>

#include "transfers.h"

namespace NN2CODE_NAMESPACE {
namespace gpu {

char* DeviceMemory::reserve(int64_t bytes) {
  if (data_ && bytes <= bytes_) return data_;
  bytes = round_up(most(bytes, most(bytes_ + bytes_ / 4, 1)), kCacheLine);
  if (data_) device().release(std::exchange(data_, nullptr));
  data_ = device().allocate(bytes), bytes_ = bytes;
  return data_;
}

char* PinnedMemory::reserve(int64_t bytes) {
  if (!data_ || bytes > bytes_) {
    bytes = most(bytes, most(bytes_ + bytes_ / 4, 1));
    check(cudaFreeHost(std::exchange(data_, nullptr)), "freeing memory");
    check(cudaMallocHost(&data_, static_cast<size_t>(bytes)), "allocating the host's memory");
    bytes_ = bytes;
  }
  return static_cast<char*>(data_);
}

Device*& Device::current() {
  static thread_local Device* running = nullptr;
  return running;
}

void Device::enter() {
  check(cudaSetDevice(number_), "choosing the GPU");
  current() = this;
}

void Device::open(cudaStream_t callers_stream) {
  check(cudaGetDevice(&number_), "looking for a GPU");
  enter();
  cudaDeviceProp gpu;
  check(cudaGetDeviceProperties(&gpu, number_), "looking for a GPU");
  multiprocessors = gpu.multiProcessorCount, architecture = compiled_architecture();
  tape.most_shared_bytes = static_cast<int>(gpu.sharedMemPerBlockOptin), tape.overlaps = architecture >= 90;
  tuning.set_machine(std::string(gpu.name) + " " + std::to_string(multiprocessors) + " " +
                     std::to_string(architecture) + " " + std::to_string(CUDART_VERSION));

  check(cudaStreamCreateWithFlags(&tape.capture_stream, cudaStreamNonBlocking), "creating a stream");
  tape.stream = callers_stream;
  if (!tape.stream) check(cudaStreamCreate(&tape.stream), "creating a stream"), owns_stream_ = true;
  check(cudaEventCreateWithFlags(&checked_, cudaEventDisableTiming), "creating an event");
  check(cudaMallocHost(reinterpret_cast<void**>(&fault_), sizeof(Fault)), "allocating memory");
  *fault_ = {};
  constexpr size_t kCounterBytes = kCounters * sizeof(unsigned);
  check(cudaMemsetAsync(counters_.reserve(kCounterBytes), 0, kCounterBytes, tape.stream), "clearing memory");
}

Device::~Device() {
  if (tape.stream) static_cast<void>(cudaStreamSynchronize(tape.stream));
  tape.forget_graphs();
  while (!kept_.empty()) kept_.erase(std::prev(kept_.end()));
  if (tape.capture_stream) static_cast<void>(cudaStreamDestroy(tape.capture_stream));
  if (owns_stream_) static_cast<void>(cudaStreamDestroy(tape.stream));
  if (checked_) static_cast<void>(cudaEventDestroy(checked_));
  if (fault_) static_cast<void>(cudaFreeHost(fault_));
}

char* Device::allocate(int64_t bytes) {
  void* data = nullptr;
  const cudaError_t status = cudaMalloc(&data, static_cast<size_t>(bytes));
  if (status == cudaErrorMemoryAllocation) {
    size_t free = 0, total = 0;
    static_cast<void>(cudaGetLastError());
    check(cudaMemGetInfo(&free, &total), "asking for the free memory");
    fail("the GPU has too little memory: the model needs %lld MiB more, and %lld of %lld are free",
         static_cast<long long>(ceil_div(bytes, 1 << 20)), static_cast<long long>(free >> 20),
         static_cast<long long>(total >> 20));
  }
  check(status, "allocating memory");
  owned_[static_cast<char*>(data)] = bytes;
  return static_cast<char*>(data);
}

// It also serves a destructor, whose tape is empty. An error of the stream comes again with the next call.
void Device::release(char* allocation) {
  owned_.erase(allocation);
  const std::unique_ptr<char, cudaError_t (*)(void*)> freed(allocation, cudaFree);
  tape.play();
  static_cast<void>(cudaStreamSynchronize(tape.stream));
}

void Device::copy(void* to, const void* from, int64_t bytes) { copy_bytes(to, from, bytes); }

bool Device::owns(const void* address) const {
  const char* byte = static_cast<const char*>(address);
  auto next = owned_.upper_bound(byte);
  return next != owned_.begin() && (--next, std::less<const char*>()(byte, next->first + next->second));
}

void Device::wait() {
  tape.play();
  check(cudaStreamSynchronize(tape.stream), "running the model");
  report_fault();
}

void Device::wait_for_checks() {
  if (!is_checking_) return;
  if (run_waits) return wait();
  tape.play();
  check(cudaEventSynchronize(checked_), "running the model");
  report_fault();
}

void Device::report_fault() {
  is_checking_ = false;
  const Fault fault = std::exchange(*fault_, {});
  if (!fault.what) return;
  if (fault.size < 0) fail("layer '%s': %s", fault.layer, fault.what);
  fail("layer '%s': %s (%lld and %lld)", fault.layer, fault.what, static_cast<long long>(fault.index),
       static_cast<long long>(fault.size));
}

void Device::settle() {
  const std::string failure = last_failure();
  attempt([&] { wait(); });
  *fault_ = {};
  attempt([&] { fail("%s", failure.c_str()); });
}

}  // namespace gpu
}  // namespace NN2CODE_NAMESPACE
