#include "transfers.h"

#include "elements.cuh"

namespace NN2CODE_NAMESPACE {
namespace gpu {
namespace {

constexpr int kCheckThreads = 1024;
const char kOutOfRange[] = "an index is out of range for its axis";

struct FewBytes {
  char at[kThreads];
};

__global__ void place_kernel(unsigned count, const __grid_constant__ FewBytes from, char* to) {
  await_inputs();
  if (threadIdx.x < count) to[threadIdx.x] = from.at[threadIdx.x];
}

// Innermost axis first.
struct Walk {
  int64_t rank;
  unsigned sizes[kMaxRank];
  int64_t from[kMaxRank], to[kMaxRank];

  __device__ void find(unsigned rest, int64_t& i, int64_t& j) const {
    i = j = 0;
    for (int axis = 0; axis < rank; rest /= sizes[axis++])
      i += rest % sizes[axis] * from[axis], j += rest % sizes[axis] * to[axis];
  }
};

template <class Word>
__global__ void copy_kernel(unsigned count, const __grid_constant__ Walk walk, const void* x, void* y) {
  await_inputs();
  if (thread_index() >= count) return;
  int64_t i, j;
  walk.find(thread_index(), i, j);
  static_cast<Word*>(y)[j] = static_cast<const Word*>(x)[i];
}

__global__ void convert_kernel(unsigned count, const __grid_constant__ Walk walk, const void* x, DType x_dtype, void* y,
                               DType y_dtype) {
  await_inputs();
  if (thread_index() >= count) return;
  int64_t i, j;
  walk.find(thread_index(), i, j);
  write(y, y_dtype, j, read(x, x_dtype, i));
}

// One block, which finds the first that fails, so that the message is the same in every run.
template <class Fails>
__device__ int64_t first_failure(int64_t count, Fails fails) {
  __shared__ unsigned long long first;
  if (!threadIdx.x) first = count;
  __syncthreads();
#pragma unroll 4
  for (int64_t i = threadIdx.x; i < count; i += blockDim.x) {
    if (fails(i)) atomicMin(&first, static_cast<unsigned long long>(i));
  }
  __syncthreads();
  return static_cast<int64_t>(first);
}

__global__ void indices_kernel(const int64_t* indices, int64_t count, int64_t step, Fault fault, Fault* to) {
  await_inputs();
  const int64_t first = first_failure(
      count, [&](int64_t i) { return indices[i * step] < -fault.size || indices[i * step] >= fault.size; });
  if (!threadIdx.x && first < count && !to->what) fault.index = indices[first * step], *to = fault;
}

__global__ void truths_kernel(const bool* holds, int64_t count, Fault fault, Fault* to) {
  await_inputs();
  const int64_t first = first_failure(count, [&](int64_t i) { return !holds[i]; });
  if (!threadIdx.x && first < count && !to->what) *to = fault;
}

Grid one_block_for(int64_t count) { return {1, static_cast<int>(least(round_up(count, 32), kCheckThreads))}; }

// In the widest words that the addresses and strides allow.
void copy_words(Walk walk, int64_t count, int64_t bytes, const void* from, void* to) {
  const int64_t widest = least(alignment_of(from), alignment_of(to));
  for (; bytes < widest && walk.from[0] == 1 && walk.to[0] == 1 && walk.sizes[0] % 2 == 0; bytes *= 2) {
    int64_t all_strides = 0;
    for (int axis = 1; axis < walk.rank; ++axis) all_strides |= walk.from[axis] | walk.to[axis];
    if (all_strides % 2) break;
    walk.sizes[0] /= 2, count /= 2;
    for (int axis = 1; axis < walk.rank; ++axis) walk.from[axis] /= 2, walk.to[axis] /= 2;
  }
  const auto kernel = bytes == 16  ? copy_kernel<uint4>
                      : bytes == 8 ? copy_kernel<uint64_t>
                      : bytes == 4 ? copy_kernel<uint32_t>
                      : bytes == 2 ? copy_kernel<uint16_t>
                                   : copy_kernel<uint8_t>;
  launch_each(kernel, count, walk, from, to);
}

}  // namespace

void upload_bytes(void* to, const void* from, int64_t bytes) {
  if (!bytes) return;
  if (bytes <= int64_t{sizeof(FewBytes)}) {
    FewBytes few = {};
    std::memcpy(few.at, from, static_cast<size_t>(bytes));
    return launch_each(place_kernel, bytes, few, static_cast<char*>(to));
  }
  device().tape.play();
  check(cudaMemcpyAsync(to, from, static_cast<size_t>(bytes), cudaMemcpyHostToDevice, device().tape.stream),
        "uploading a tensor");
}

void download_bytes(void* to, const void* from, int64_t bytes) {
  if (!bytes) return;
  device().tape.play();
  check(cudaMemcpyAsync(to, from, static_cast<size_t>(bytes), cudaMemcpyDeviceToHost, device().tape.stream),
        "downloading a tensor");
  device().wait();
}

void copy_bytes(void* to, const void* from, int64_t bytes) {
  constexpr int64_t kPiece = 1 << 30;
  for (int64_t first = 0; first < bytes; first += kPiece) {
    const int64_t count = least(bytes - first, kPiece);
    copy_words({1, {unsigned(count)}, {1}, {1}}, count, 1, static_cast<const char*>(from) + first,
               static_cast<char*>(to) + first);
  }
}

void copy(const Operand& from, const Operand& to) {
  Walk walk = {};
  int64_t count = 1;
  for (int axis = to.rank - 1; axis >= 0; --axis) {
    const int64_t size = to.sizes[axis], last = walk.rank - 1;
    count *= size;
    if (size == 1) continue;
    if (last >= 0 && from.strides[axis] == walk.from[last] * walk.sizes[last] &&
        to.strides[axis] == walk.to[last] * walk.sizes[last] && walk.sizes[last] * size <= INT32_MAX) {
      walk.sizes[last] *= unsigned(size);
    } else {
      walk.sizes[last + 1] = unsigned(size), walk.from[last + 1] = from.strides[axis];
      walk.to[walk.rank++] = to.strides[axis];
    }
  }
  if (!count) return;
  if (from.dtype == to.dtype) return copy_words(walk, count, size_of(to.dtype), from.data, to.data);
  launch_each(convert_kernel, count, walk, from.data, from.dtype, to.data, to.dtype);
}

void require_indices(Context& cx, const char* layer, const Tensor& indices, int64_t size, int64_t first, int64_t step) {
  const int64_t count = ceil_div(indices.size() - first, step);
  if (count <= 0) return;
  if (!size) cx.fail_layer(kOutOfRange);  // no index at all would be safe to read
  device().launch_check(indices_kernel, one_block_for(count), indices.as<int64_t>() + first, count, step,
                        Fault{layer, kOutOfRange, 0, size});
}

void require_all(Context&, const char* layer, const Tensor& holds, const char* message) {
  if (!holds.size()) return;
  device().launch_check(truths_kernel, one_block_for(holds.size()), holds.as<bool>(), holds.size(),
                        Fault{layer, message, 0, -1});
}

int compiled_architecture() {
  cudaFuncAttributes attributes;
  check(cudaFuncGetAttributes(&attributes, reinterpret_cast<const void*>(place_kernel)), "loading a kernel");
  return attributes.ptxVersion;
}

}  // namespace gpu
}  // namespace NN2CODE_NAMESPACE
