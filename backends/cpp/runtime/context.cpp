#include "context.h"

#include <cstring>

namespace NN2CODE_NAMESPACE {

Context& Context::at(const char* layer) {
  layer_ = layer;
  if (recorder) recorder->flush();
  if (observer_) observer_(observer_argument_, layer);
  return *this;
}

Context& Context::at(const char* layer, const Tensor& result) { return at(layer).gives(result); }

Context& Context::gives(const Tensor& result) {
  if (recorder) recorder->expect(result);
  return *this;
}

void Context::fail_layer(const char* what, int64_t a, int64_t b) const {
  fail("layer '%s': %s (%lld and %lld)", layer_, what, static_cast<long long>(a), static_cast<long long>(b));
}

void Context::fail_layer(const char* what) const { fail("layer '%s': %s", layer_, what); }

void Context::require_equal(int64_t a, int64_t b, const char* layer, const char* what) {
  if (a != b) at(layer).fail_layer(what, a, b);
}

void Context::require_at_least(int64_t a, int64_t b, const char* layer, const char* what) {
  if (a < b) at(layer).fail_layer(what, a, b);
}

void Context::require_stretches(int64_t a, int64_t b, const char* layer, const char* what) {
  if (a != 1) require_equal(a, b, layer, what);
}

Tensor Context::constant(DType dtype, Sizes shape, int64_t offset) const {
  return Tensor(weights_.data() + offset, dtype, shape);
}

Tensor Context::arena(DType dtype, Sizes shape, int64_t offset) const {
  return Tensor(arena_.data + offset, dtype, shape);
}

Tensor Context::slot(DType dtype, Sizes shape, int index) {
  Tensor tensor(nullptr, dtype, shape);
  const int64_t bytes = tensor.bytes();
  if (recorder && bytes > slots_[index].bytes) recorder->flush();  // growing frees the slot's last tensor
  tensor.data = memory_.reserve(slots_[index], bytes);
  return tensor;
}

Tensor Context::copy_to_slot(const Tensor& tensor, int index) {
  const int64_t bytes = tensor.bytes();
  Tensor copy = tensor;
  copy.data = memory_.reserve(slots_[index], bytes);
  memory_.copy(copy.data, tensor.data, bytes);
  return copy;
}

Tensor Context::keep(const Tensor& next, const Tensor& old, int index) {
  if (slots_[index].is_ring || next.data == slots_[index].data || next.data == slots_[index + 1].data) return next;
  return copy_to_slot(next, index + (old.data == slots_[index].data));
}

Tensor Context::extend(const Tensor& old, Sizes shape, int index) {
  Tensor longer(old.data, old.dtype, shape);
  const bool is_in_first = old.data == slots_[index].data;
  const Block& home = slots_[index + !is_in_first];
  if (old.data == home.data && longer.bytes() <= home.bytes) return longer;
  const bool takes_second = old.data == home.data ? is_in_first : home.bytes > slots_[index].bytes;
  Block& spare = slots_[index + takes_second];
  if (!spare.data || spare.bytes < longer.bytes()) {
    const int64_t rows = most(room_for_rows_, longer.dim(0)),
                  row_bytes = longer.count(1, longer.rank) * size_of(old.dtype);
    memory_.reserve(spare, index < growing_slots_ ? rows * row_bytes : 2 * longer.bytes());
  }
  longer.data = spare.data;
  memory_.copy(longer.data, old.data, old.bytes());
  return longer;
}

Tensor Context::in_ring(const Tensor& old, int64_t block, int64_t period, int index) {
  slots_[index].is_ring = true;
  char* ring = slots_[index].data + block;
  Tensor window = old;
  if (!slots_[index].holds(old.data)) {
    window.data = static_cast<char*>(std::memcpy(ring, old.data, static_cast<size_t>(old.bytes())));
  } else if (char* end = old.as<char>() + old.bytes(); end > ring + period) {
    std::memcpy(end - block - period, end - block, static_cast<size_t>(block));
    if (old.data == ring + period) window.data = ring;
  }
  return window;
}

Tensor Context::start_trip(const int64_t& trip) {
  is_odd_trip = trip & 1;
  return Tensor(&trip, int64, {});
}

void Context::store_row(const Tensor& row, int64_t index, const Tensor& stack) {
  const int64_t bytes = row.bytes();
  memory_.copy(stack.as<char>() + index * bytes, row.data, bytes);
}

Workspace Context::workspace(int64_t shared_bytes, int64_t own_bytes) {
  shared_bytes = round_up(shared_bytes, kCacheLine);
  own_bytes = round_up(own_bytes, kCacheLine);
  char* data = memory_.reserve(workspace_, shared_bytes + threads() * own_bytes);
  return {data, data + shared_bytes, own_bytes};
}

int Context::threads_for(int64_t cycles) const {
  constexpr int64_t kCyclesToRepayAThread = 2000;
  return static_cast<int>(within(cycles / kCyclesToRepayAThread, 1, threads()));
}

int64_t Context::tasks_for(int64_t cycles, int64_t threads) {
  constexpr int64_t kCyclesOfATask = 20000;
  return threads > 1 ? threads * within(cycles / threads / kCyclesOfATask, 1, 4) : 1;
}

}  // namespace NN2CODE_NAMESPACE
