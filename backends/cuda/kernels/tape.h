// A model's code does not launch its kernels: it notes them on a tape, which plays when the host needs a result. A
// sequence that has played before becomes a CUDA graph, in which only the arguments that differ are changed. So a
// decoder has one graph whatever its length, and the parts between a model's host steps each have theirs.
#pragma once

#include <cstring>
#include <functional>
#include <list>
#include <set>
#include <utility>
#include <vector>

#include "status.h"

namespace NN2CODE_NAMESPACE {
namespace gpu {

struct Grid {
  int64_t blocks;
  int threads;
  int64_t shared_bytes = 0;
  int cluster = 1;  // how many blocks run side by side, and see each other's shared memory
};

class Tape {
 public:
  // Starts a library's work on a stream. Equal arguments must give equal work.
  using Call = void (*)(const void* const* arguments, cudaStream_t stream);

  cudaStream_t stream = nullptr, capture_stream = nullptr;
  bool overlaps = false;  // whether a kernel may start while the last one ends
  int most_shared_bytes = 0;

  template <class... Parameters, class... Arguments>
  void launch(void (*kernel)(Parameters...), const Grid& grid, const Arguments&... arguments) {
    if (!grid.blocks) return;
    begin(reinterpret_cast<const void*>(kernel), start<Parameters...>, grid);
    (add<Parameters>(arguments), ...);
  }
  void call(Call function, std::initializer_list<const void*> arguments);

  // The next `play` starts all that has been noted so far before the rest, so that `mark` can be waited for.
  void cut_here(cudaEvent_t mark) { cut_ = noted_.entries.size(), mark_ = mark; }
  void play();
  // Milliseconds for what `work` notes, without the cost of launching. It runs many times.
  float time(const std::function<void()>& work);
  void forget_graphs() { recordings_.clear(); }

 private:
  using Start = cudaError_t (*)(const cudaLaunchConfig_t& config, const void* kernel, void** arguments);

  struct Entry {
    const void* function;
    Start start;  // null for a `Call`
    Grid grid;
    size_t first_byte, bytes, first_offset, argument_count;
  };

  struct Sequence {
    std::vector<Entry> entries;
    std::vector<char> bytes;
    std::vector<uint32_t> offsets;  // of the arguments, from their entry's first byte

    char* arguments_of(const Entry& entry) { return bytes.data() + entry.first_byte; }
  };

  struct Recording {
    uint64_t outline = 0;
    Sequence played;
    std::vector<cudaGraphNode_t> nodes;
    cudaGraph_t graph = nullptr;
    cudaGraphExec_t executable = nullptr;

    Recording() = default;
    Recording(const Recording&) = delete;
    ~Recording();
  };

  template <class... Parameters>
  static cudaError_t start(const cudaLaunchConfig_t& config, const void* kernel, void** arguments) {
    return start_with<Parameters...>(config, kernel, arguments, std::index_sequence_for<Parameters...>());
  }
  template <class... Parameters, size_t... I>
  static cudaError_t start_with(const cudaLaunchConfig_t& config, const void* kernel, void** arguments,
                                std::index_sequence<I...>) {
    return cudaLaunchKernelEx(&config, reinterpret_cast<void (*)(Parameters...)>(const_cast<void*>(kernel)),
                              unpacked<Parameters>(arguments[I])...);
  }
  // The tape may align it less than its type asks.
  template <class Parameter>
  static Parameter unpacked(const void* argument) {
    alignas(Parameter) char bytes[sizeof(Parameter)];
    return *static_cast<const Parameter*>(std::memcpy(bytes, argument, sizeof bytes));
  }

  template <class Parameter>
  void add(const Parameter& argument) {
    std::memcpy(room_for(sizeof argument), &argument, sizeof argument);
  }
  void begin(const void* function, Start start, const Grid& grid);
  char* room_for(size_t bytes);
  void clear();
  void play(size_t first, size_t end);
  void run(const Entry& entry, cudaStream_t on);
  void** prepare(const Entry& entry);
  void record(size_t first, size_t end, Recording& recording);
  bool update(size_t first, size_t end, Recording& recording);

  Sequence noted_;
  size_t cut_ = 0;
  cudaEvent_t mark_ = nullptr;
  std::vector<void*> pointers_;
  std::set<const void*> roomy_kernels_;
  std::list<Recording> recordings_;  // the latest first
};

}  // namespace gpu
}  // namespace NN2CODE_NAMESPACE
