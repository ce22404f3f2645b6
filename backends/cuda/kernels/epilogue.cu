#include "epilogue.cuh"

#include "transfers.h"

namespace NN2CODE_NAMESPACE {
namespace gpu {
namespace {

constexpr int kRowsAtOnce = 2;

template <int N>
__global__ void epilogue_kernel(unsigned count, const void* sums, DType sums_dtype, unsigned rows, unsigned packs,
                                const __grid_constant__ Epilogue e, void* y, DType dtype) {
  const unsigned channel = thread_index() % packs * N, first_row = thread_index() / packs * kRowsAtOnce;
  const Finisher<N> finish(e, channel, y, dtype);
  await_inputs();
  if (thread_index() >= count) return;
  auto place = [&](int i) { return int64_t{first_row + i} * packs * N + channel; };
  float x[kRowsAtOnce][N];
#pragma unroll
  for (int i = 0; i < kRowsAtOnce; ++i) {
    if (first_row + i < rows) read_floats(sums, sums_dtype, place(i), x[i]);
  }
#pragma unroll
  for (int i = 0; i < kRowsAtOnce; ++i) {
    if (first_row + i < rows) finish(x[i], place(i));
  }
}

}  // namespace

void Epilogue::describe(Key& key) const {
  key.insert(key.end(), {biases != nullptr, scales != nullptr, other ? other_dtype : 0, alignment_of(other), is_late,
                         static_cast<int64_t>(activation), same_bits<int32_t>(low), same_bits<int32_t>(high)});
}

void apply_epilogue(const Tensor& sums, const Epilogue& e, const Tensor& y) {
  if (!y.size() || (e.is_empty() && sums.data == y.data)) return;
  const bool eights = moves_in_eights(y.columns(), {sums.data, y.data}, e);
  const int64_t packs = y.columns() / (eights ? 8 : 1);
  launch_each(eights ? epilogue_kernel<8> : epilogue_kernel<1>, ceil_div(y.rows(), kRowsAtOnce) * packs, sums.data,
              sums.dtype, unsigned(y.rows()), unsigned(packs), e, y.data, y.dtype);
}

const void* bias_as(const Epilogue& e, int64_t channels, DType dtype) {
  if (dtype == float32 || !e.biases) return e.biases;
  struct Bias : Kept {
    DeviceMemory memory;
  };
  auto narrow = [&] {
    auto bias = std::make_unique<Bias>();
    copy(Tensor(e.biases, float32, {channels}), Tensor(bias->memory.reserve(channels * 2), dtype, {channels}));
    device().tape.play();
    return bias;
  };
  return device()
      .kept<Bias>({kNarrowBias, reinterpret_cast<intptr_t>(e.biases), channels, dtype}, narrow)
      .memory.data();
}

}  // namespace gpu
}  // namespace NN2CODE_NAMESPACE
