#include "tape.h"

#include <algorithm>

namespace NN2CODE_NAMESPACE {
namespace gpu {
namespace {

constexpr size_t kLongestTape = 2048, kShortestGraph = 3, kMostRecordings = 128;
constexpr int64_t kUsualSharedBytes = 48 << 10;

uint64_t mixed(uint64_t hash, uint64_t word) { return (hash ^ hash >> 29 ^ word) * 0x9e3779b97f4a7c15u; }

cudaGraphNode_t last_captured(cudaStream_t stream) {
  cudaStreamCaptureStatus status;
  const cudaGraphNode_t* nodes = nullptr;
  const cudaGraphEdgeData* edges = nullptr;
  size_t count = 0;
#if CUDART_VERSION >= 13000
  check(cudaStreamGetCaptureInfo(stream, &status, nullptr, nullptr, &nodes, &edges, &count), "capturing a graph");
#else
  check(cudaStreamGetCaptureInfo_v3(stream, &status, nullptr, nullptr, &nodes, &edges, &count), "capturing a graph");
#endif
  if (count != 1) fail("CUDA did not capture a kernel as one node");
  return nodes[0];
}

struct Event {
  cudaEvent_t event = nullptr;
  Event() { check(cudaEventCreate(&event), "creating an event"); }
  ~Event() { static_cast<void>(cudaEventDestroy(event)); }
};

template <class Work>
struct AtExit {
  Work work;
  ~AtExit() { work(); }
};
template <class Work>
AtExit(Work) -> AtExit<Work>;

}  // namespace

Tape::Recording::~Recording() {
  if (executable) static_cast<void>(cudaGraphExecDestroy(executable));
  if (graph) static_cast<void>(cudaGraphDestroy(graph));
}

void Tape::begin(const void* function, Start starter, const Grid& grid) {
  if (grid.blocks > INT32_MAX) fail("a tensor is too large for a kernel of the GPU");
  if (noted_.entries.size() == kLongestTape) play();
  noted_.entries.push_back({function, starter, grid, noted_.bytes.size(), 0, noted_.offsets.size(), 0});
}

char* Tape::room_for(size_t bytes) {
  Entry& entry = noted_.entries.back();
  const size_t offset = entry.bytes;
  noted_.offsets.push_back(static_cast<uint32_t>(offset));
  entry.argument_count += 1;
  entry.bytes += static_cast<size_t>(round_up(static_cast<int64_t>(bytes), sizeof(int64_t)));
  noted_.bytes.resize(entry.first_byte + entry.bytes);
  return noted_.arguments_of(entry) + offset;
}

void Tape::call(Call function, std::initializer_list<const void*> arguments) {
  begin(reinterpret_cast<const void*>(function), nullptr, {});
  for (const void* argument : arguments) add(argument);
}

void Tape::clear() {
  noted_.entries.clear(), noted_.bytes.clear(), noted_.offsets.clear();
  cut_ = 0, mark_ = nullptr;
}

void Tape::play() {
  const AtExit ending{[this] { clear(); }};
  play(0, cut_);
  if (mark_) check(cudaEventRecord(mark_, stream), "running the model");
  play(cut_, noted_.entries.size());
}

void Tape::play(size_t first, size_t end) {
  auto run_each = [&] {
    for (size_t i = first; i < end; ++i) run(noted_.entries[i], stream);
  };
  if (end - first < kShortestGraph) return run_each();

  uint64_t outline = 0;
  for (size_t i = first; i < end; ++i) {
    const Entry& entry = noted_.entries[i];
    outline = mixed(outline, reinterpret_cast<uintptr_t>(entry.function));
    const auto* arguments = reinterpret_cast<const uintptr_t*>(noted_.arguments_of(entry));
    for (size_t j = 0; !entry.start && j < entry.argument_count; ++j) outline = mixed(outline, arguments[j]);
  }
  const auto found =
      std::find_if(recordings_.begin(), recordings_.end(), [&](Recording& each) { return each.outline == outline; });
  if (found == recordings_.end()) {  // what plays only once is not worth a graph
    if (recordings_.size() == kMostRecordings) recordings_.pop_back();
    recordings_.emplace_front().outline = outline;
    return run_each();
  }
  // A recording that fails to be made or changed must not stay.
  std::list<Recording> taken;
  taken.splice(taken.begin(), recordings_, found);
  if (!found->executable || !update(first, end, *found)) {
    taken.clear();
    taken.emplace_front().outline = outline;
    record(first, end, taken.front());
  }
  check(cudaGraphLaunch(taken.front().executable, stream), "replaying a graph");
  recordings_.splice(recordings_.begin(), taken);
}

void** Tape::prepare(const Entry& entry) {
  if (entry.grid.shared_bytes > kUsualSharedBytes / 2 && roomy_kernels_.insert(entry.function).second) {
    cudaFuncAttributes kernel;
    check(cudaFuncGetAttributes(&kernel, entry.function), "loading a kernel");
    check(cudaFuncSetAttribute(entry.function, cudaFuncAttributeMaxDynamicSharedMemorySize,
                               most_shared_bytes - static_cast<int>(kernel.sharedSizeBytes)),
          "preparing a kernel");
  }
  pointers_.resize(entry.argument_count);
  for (size_t i = 0; i < entry.argument_count; ++i)
    pointers_[i] = noted_.arguments_of(entry) + noted_.offsets[entry.first_offset + i];
  return pointers_.data();
}

void Tape::run(const Entry& entry, cudaStream_t on) {
  if (!entry.start) {
    const Call function = reinterpret_cast<Call>(const_cast<void*>(entry.function));
    return function(reinterpret_cast<const void* const*>(noted_.arguments_of(entry)), on);
  }
  cudaLaunchAttribute attributes[2] = {};
  attributes[0].id = cudaLaunchAttributeProgrammaticStreamSerialization;
  attributes[0].val.programmaticStreamSerializationAllowed = 1;
  attributes[1].id = cudaLaunchAttributeClusterDimension;
  attributes[1].val.clusterDim = {static_cast<unsigned>(entry.grid.cluster), 1, 1};
  const cudaLaunchConfig_t config = {dim3(static_cast<unsigned>(entry.grid.blocks)),
                                     dim3(static_cast<unsigned>(entry.grid.threads)),
                                     static_cast<size_t>(entry.grid.shared_bytes),
                                     on,
                                     attributes,
                                     overlaps ? 1u + (entry.grid.cluster > 1) : 0};
  check(entry.start(config, entry.function, prepare(entry)), "launching a kernel");
}

void Tape::record(size_t first, size_t end, Recording& recording) {
  check(cudaStreamBeginCapture(capture_stream, cudaStreamCaptureModeRelaxed), "starting a capture");
  cudaError_t status = cudaSuccess;
  {
    const AtExit ending{[&] { status = cudaStreamEndCapture(capture_stream, &recording.graph); }};
    for (size_t i = first; i < end; ++i) {
      Entry entry = noted_.entries[i];
      run(entry, capture_stream);
      recording.nodes.push_back(entry.start ? last_captured(capture_stream) : nullptr);
      Sequence& played = recording.played;
      played.bytes.insert(played.bytes.end(), noted_.arguments_of(entry), noted_.arguments_of(entry) + entry.bytes);
      entry.first_byte = played.bytes.size() - entry.bytes;
      played.entries.push_back(entry);
    }
  }
  check(status, "ending a capture");
  check(cudaGraphInstantiateWithFlags(&recording.executable, recording.graph, 0), "preparing a graph");
}

// False if it is another sequence after all.
bool Tape::update(size_t first, size_t end, Recording& recording) {
  if (recording.played.entries.size() != end - first) return false;
  for (size_t i = 0; i < end - first; ++i) {
    const Entry& entry = noted_.entries[first + i];
    Entry& old = recording.played.entries[i];
    if (entry.function != old.function || entry.bytes != old.bytes) return false;
    const bool has_same_grid = entry.grid.blocks == old.grid.blocks && entry.grid.threads == old.grid.threads &&
                               entry.grid.shared_bytes == old.grid.shared_bytes;
    char* old_arguments = recording.played.arguments_of(old);
    if (has_same_grid && !std::memcmp(noted_.arguments_of(entry), old_arguments, entry.bytes)) continue;
    if (!entry.start) return false;
    cudaKernelNodeParams parameters = {};
    parameters.func = const_cast<void*>(entry.function);
    parameters.gridDim = dim3(static_cast<unsigned>(entry.grid.blocks));
    parameters.blockDim = dim3(static_cast<unsigned>(entry.grid.threads));
    parameters.sharedMemBytes = static_cast<unsigned>(entry.grid.shared_bytes);
    parameters.kernelParams = prepare(entry);
    check(cudaGraphExecKernelNodeSetParams(recording.executable, recording.nodes[i], &parameters), "changing a graph");
    std::memcpy(old_arguments, noted_.arguments_of(entry), entry.bytes);
    old.grid = entry.grid;
  }
  return true;
}

float Tape::time(const std::function<void()>& work) {
  constexpr int kLaunches = 6, kTrials = 3;
  play();
  const AtExit ending{[this] { clear(); }};
  work();  // which may allocate
  for (const Entry& entry : noted_.entries) run(entry, stream);
  clear();
  for (int i = 0; i < kLaunches; ++i) work();
  Recording launches;
  record(0, noted_.entries.size(), launches);
  const Event start, stop;
  float best = 1e30f;
  for (int trial = 0; trial < kTrials; ++trial) {
    check(cudaEventRecord(start.event, stream), "timing a layer");
    check(cudaGraphLaunch(launches.executable, stream), "timing a layer");
    check(cudaEventRecord(stop.event, stream), "timing a layer");
    check(cudaEventSynchronize(stop.event), "timing a layer");
    float milliseconds = 0;
    check(cudaEventElapsedTime(&milliseconds, start.event, stop.event), "timing a layer");
    best = std::min(best, milliseconds);
  }
  return best / kLaunches;
}

}  // namespace gpu
}  // namespace NN2CODE_NAMESPACE
