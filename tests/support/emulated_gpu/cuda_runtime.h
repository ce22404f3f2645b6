// As much of CUDA's runtime as the `cuda` target calls. Work runs at once, unless it is being captured.
//
// The host cannot touch the device's memory, a kernel cannot be given the host's, a new allocation is full of NaN, and
// the page after it is closed.
#pragma once

#include <sys/mman.h>

#include <map>
#include <random>
#include <tuple>
#include <type_traits>

#include "threads.h"

#define CUDART_VERSION 13000

// What tests read, to tell how a model ran.
extern "C" {
__attribute__((visibility("default"), weak)) int emulated_graphs_made, emulated_graphs_played, emulated_timings;
}

enum cudaError_t { cudaSuccess, cudaErrorMemoryAllocation };
enum cudaMemcpyKind { cudaMemcpyHostToDevice, cudaMemcpyDeviceToHost };
enum cudaStreamCaptureStatus {};
enum {
  cudaStreamNonBlocking,
  cudaEventDisableTiming,
  cudaStreamCaptureModeRelaxed,
  cudaFuncAttributeMaxDynamicSharedMemorySize,
  cudaLaunchAttributeProgrammaticStreamSerialization,
  cudaLaunchAttributeClusterDimension
};

namespace emulated {

inline std::map<char*, size_t> allocations;
inline constexpr size_t kPage = 4096, kAllBytes = size_t{4} << 30;

inline char* page_of(char* address) { return address - reinterpret_cast<uintptr_t>(address) % kPage; }

inline bool is_on_device(const void* address, size_t bytes = 0) {
  auto next = allocations.upper_bound(static_cast<char*>(const_cast<void*>(address)));
  return next != allocations.begin() &&
         (--next, static_cast<const char*>(address) + bytes <= next->first + next->second);
}

struct Access {
  static inline int depth = 0;
  static void protect(int mode) {
    for (auto [data, bytes] : allocations) mprotect(page_of(data), data + bytes - page_of(data), mode);
  }
  Access() { depth++ ? void() : protect(PROT_READ | PROT_WRITE); }
  ~Access() { --depth ? void() : protect(PROT_NONE); }
};

struct Node {
  const void* function;
  std::function<void()> work;
  std::function<std::function<void()>(dim3, dim3, size_t, void**)> bind;
  size_t number;
};
using Graph = std::vector<Node*>;
struct Stream {
  Graph* capture = nullptr;
};

inline void enqueue(Stream* stream, const Node& node) {
  if (!stream->capture) return Access(), node.work();
  stream->capture->push_back(new Node(node));
  stream->capture->back()->number = stream->capture->size() - 1;
}

template <class T>
void check_argument(T argument) {
  if constexpr (std::is_pointer_v<T>) {
    const bool is_fault = !std::is_const_v<std::remove_pointer_t<T>> && std::is_class_v<std::remove_pointer_t<T>>;
    if (argument && !is_fault && !is_on_device(argument)) die("a kernel got an address of the host");
  }
}

}  // namespace emulated

using cudaStream_t = emulated::Stream*;
using cudaEvent_t = int*;
using cudaGraph_t = emulated::Graph*;
using cudaGraphExec_t = std::vector<emulated::Node>*;
using cudaGraphNode_t = emulated::Node*;

struct cudaGraphEdgeData {};
struct cudaFuncAttributes {
  int ptxVersion = 90;
  size_t sharedSizeBytes = 0;
};
// Few multiprocessors, so that small tests fill them.
struct cudaDeviceProp {
  const char* name = "emulated";
  int multiProcessorCount = 6;
  size_t sharedMemPerBlockOptin = emulated::Block::kSharedBytes;
};
struct cudaLaunchAttribute {
  int id;
  struct {
    int programmaticStreamSerializationAllowed;
    struct {
      unsigned x, y, z;
    } clusterDim;
  } val;
};
struct cudaLaunchConfig_t {
  dim3 gridDim, blockDim;
  size_t dynamicSmemBytes;
  cudaStream_t stream;
  cudaLaunchAttribute* attrs;
  unsigned numAttrs;
};
struct cudaKernelNodeParams {
  void* func;
  dim3 gridDim, blockDim;
  unsigned sharedMemBytes;
  void** kernelParams;
};

#define SUCCEEDS(name)             \
  template <class... Arguments>    \
  cudaError_t name(Arguments...) { \
    return cudaSuccess;            \
  }
SUCCEEDS(cudaGetLastError)
SUCCEEDS(cudaSetDevice)
SUCCEEDS(cudaGetDevice)
SUCCEEDS(cudaGetDeviceProperties)
SUCCEEDS(cudaFuncGetAttributes)
SUCCEEDS(cudaFuncSetAttribute)
SUCCEEDS(cudaStreamSynchronize)
SUCCEEDS(cudaEventSynchronize)
SUCCEEDS(cudaEventDestroy)
#undef SUCCEEDS

inline const char* cudaGetErrorString(cudaError_t) { return "out of memory"; }
inline cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  return *free = *total = emulated::kAllBytes, cudaSuccess;
}
inline cudaError_t cudaMallocHost(void** data, size_t bytes) { return *data = std::malloc(bytes), cudaSuccess; }
inline cudaError_t cudaFreeHost(void* data) { return std::free(data), cudaSuccess; }
inline cudaError_t cudaStreamCreate(cudaStream_t* stream) { return *stream = new emulated::Stream, cudaSuccess; }
inline cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, int) { return cudaStreamCreate(stream); }
inline cudaError_t cudaStreamDestroy(cudaStream_t stream) { return delete stream, cudaSuccess; }
inline cudaError_t cudaEventCreate(cudaEvent_t* event) { return *event = &emulated_timings, cudaSuccess; }
inline cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, int) {
  return *event = &emulated::Access::depth, cudaSuccess;
}

// Any kernel may win, so that tests reach them all.
inline cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t, cudaEvent_t) {
  static std::mt19937 random(std::getenv("EMULATED_GPU_SEED") ? std::atoi(std::getenv("EMULATED_GPU_SEED")) : 0);
  return *milliseconds = static_cast<float>(random() % 1000), cudaSuccess;
}

inline cudaError_t cudaMalloc(void** data, size_t bytes) {
  using namespace emulated;
  if (bytes > kAllBytes) return cudaErrorMemoryAllocation;
  bytes = (bytes + 63) / 64 * 64;
  const size_t pages = (bytes + kPage - 1) / kPage * kPage;
  char* first = static_cast<char*>(mmap(nullptr, pages + kPage, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  std::memset(first, 0xff, pages);
  mprotect(first, pages + kPage, PROT_NONE);
  allocations[first + pages - bytes] = bytes;
  return *data = first + pages - bytes, cudaSuccess;
}

inline cudaError_t cudaFree(void* data) {
  using namespace emulated;
  if (!data) return cudaSuccess;
  char* first = static_cast<char*>(data);
  munmap(page_of(first), first + allocations.at(first) - page_of(first) + kPage);
  return allocations.erase(first), cudaSuccess;
}

inline cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind, cudaStream_t) {
  const bool is_upload = kind == cudaMemcpyHostToDevice;
  if (emulated::is_on_device(to, bytes) != is_upload || emulated::is_on_device(from, bytes) == is_upload)
    emulated::die("a copy goes the wrong way");
  return emulated::Access(), std::memcpy(to, from, bytes), cudaSuccess;
}

inline cudaError_t cudaMemsetAsync(void* to, int value, size_t bytes, cudaStream_t) {
  return emulated::Access(), std::memset(to, value, bytes), cudaSuccess;
}

template <class... Parameters>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...), Parameters... given) {
  auto bind = [kernel](dim3 blocks, dim3 threads, size_t shared_bytes, void** arguments) -> std::function<void()> {
    const std::tuple<Parameters...> copies{*static_cast<Parameters*>(*arguments++)...};
    std::apply([](auto... each) { (emulated::check_argument(each), ...); }, copies);
    return [=] { emulated::run_grid(blocks.x, threads.x, shared_bytes, [&] { std::apply(kernel, copies); }); };
  };
  void* arguments[] = {&given...};
  const auto work = bind(config->gridDim, config->blockDim, config->dynamicSmemBytes, arguments);
  return emulated::enqueue(config->stream, {reinterpret_cast<const void*>(kernel), work, bind, 0}), cudaSuccess;
}

inline cudaError_t cudaStreamBeginCapture(cudaStream_t stream, int) {
  return stream->capture = new emulated::Graph, cudaSuccess;
}
inline cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  return *graph = stream->capture, stream->capture = nullptr, cudaSuccess;
}
inline cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus*, void*, void*,
                                            const cudaGraphNode_t** nodes, const cudaGraphEdgeData**, size_t* count) {
  return *nodes = &stream->capture->back(), *count = 1, cudaSuccess;
}
inline cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  for (emulated::Node* node : *graph) delete node;
  return delete graph, cudaSuccess;
}

inline cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* executable, cudaGraph_t graph, int) {
  *executable = new std::vector<emulated::Node>;
  for (emulated::Node* node : *graph) (*executable)->push_back(*node);
  return ++emulated_graphs_made, cudaSuccess;
}
inline cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) { return delete executable, cudaSuccess; }
inline cudaError_t cudaGraphExecKernelNodeSetParams(cudaGraphExec_t executable, cudaGraphNode_t node,
                                                    const cudaKernelNodeParams* p) {
  if (p->func != node->function) emulated::die("a graph's node got another kernel");
  return (*executable)[node->number].work = node->bind(p->gridDim, p->blockDim, p->sharedMemBytes, p->kernelParams),
         cudaSuccess;
}

namespace emulated {
inline bool is_timing;
}

// A graph between two timed events is skipped: it only repeats what has just run.
inline cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t) {
  if (event == &emulated_timings) emulated::is_timing ^= true, ++emulated_timings;
  return cudaSuccess;
}
inline cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t) {
  if (emulated::is_timing) return cudaSuccess;
  const emulated::Access access;
  for (const emulated::Node& node : *executable) node.work();
  return ++emulated_graphs_played, cudaSuccess;
}
