#include "instance.h"

#include <cstring>
#include <new>

#include "strided_copy.h"
#include "text.h"
#include "tuning.h"

namespace NN2CODE_NAMESPACE {
namespace {

constexpr int kMostThreads = 1024;

int most_ports(const Description& model) {
  int64_t ports = 0;
  for (int i = 0; i < model.signature_count; ++i) {
    ports = most(ports, most(model.signatures[i].input_count, model.signatures[i].output_count));
  }
  return static_cast<int>(ports);
}

struct TypeText {
  char text[160];

  TypeText(int32_t dtype, const int64_t* shape, int rank) {
    size_t length = format_text(text, sizeof text, "%s[", name_of(dtype));
    for (int axis = 0; shape && axis < least(rank, kMaxRank) && length < sizeof text - 32; ++axis) {
      const char* format = shape[axis] == kOpen ? "%s?" : "%s%ld";
      length += format_text(text + length, 30, format, axis ? ", " : "", static_cast<long>(shape[axis]));
    }
    std::strcpy(text + length, "]");
  }
};

void require_type(const char* role, const char* name, DType dtype, const int64_t* shape, int rank,
                  const nn2code_tensor& given) {
  if (given.on_device) fail("%s '%s' is on a device, but this model runs on the host", role, name);
  bool fits = given.dtype == dtype && given.rank == rank && (given.shape || !rank);
  for (int axis = 0; fits && axis < rank; ++axis) {
    fits = given.shape[axis] >= 0 && (shape[axis] == kOpen || shape[axis] == given.shape[axis]);
  }
  if (fits) return;
  fail("%s '%s' must be %s, not %s", role, name, TypeText(dtype, shape, rank).text,
       TypeText(given.dtype, given.shape, given.rank).text);
}

bool is_dense(const Tensor& dense, const nn2code_tensor& given, int first_axis = 0) {
  if (!given.strides) return true;
  const Strided view(dense);
  for (int axis = first_axis; axis < dense.rank; ++axis) {
    if (dense.dim(axis) > 1 && given.strides[axis] != view.strides[axis]) return false;
  }
  return true;
}

}  // namespace

Strided as_given(const Tensor& dense, const nn2code_tensor& given) {
  Strided view(dense);
  view.data = static_cast<char*>(given.data);
  for (int axis = 0; given.strides && axis < dense.rank; ++axis) view.strides[axis] = given.strides[axis];
  return view;
}

Instance::Instance(const Description& model, const Memory& memory, const Block& home)
    : model_(model), home_(home), next_table_(home.data + kInstanceBytes) {
  static_assert(sizeof(Instance) <= kInstanceBytes && sizeof(Edge) + 2 * sizeof(Tensor) <= kBytesPerPort);
  static_assert(sizeof(Tensor) <= kBytesPerTensor && sizeof(Block) <= kBytesPerSlot &&
                3 * sizeof(Tensor) + sizeof(int64_t) <= kBytesPerState);
  memory_ = memory;
  edge_count_ = most_ports(model);
  edges_ = make_table<Edge>(edge_count_);
  inputs_ = make_table<Tensor>(edge_count_ + model.state_count);
  outputs_ = make_table<Tensor>(edge_count_ + model.state_count);
  states_ = make_table<Tensor>(model.state_count);
  lengths_ = make_table<int64_t>(model.state_count);
  slots_ = make_table<Block>(model.slot_count);
}

Instance::~Instance() {
  for (int i = 0; i < edge_count_; ++i) edges_[i].staging.release();
  for (int i = 0; i < model_.slot_count; ++i) memory_.release(slots_[i]);
  arena_.release();
  workspace_.release();
}

template <class T>
T* Instance::make_table(int count) {
  T* table = reinterpret_cast<T*>(next_table_);
  for (int i = 0; i < count; ++i) new (table + i) T();
  next_table_ += count * sizeof(T);
  return table;
}

int Instance::create(const Description& model, const nn2code_options* given, Instance** created) {
  Instance* self = nullptr;
  const bool done = attempt([&] {
    if (!created) fail("there is no place to return the model in");
    nn2code_options options = {};
    if (given) std::memcpy(&options, given, given->size ? least(given->size, sizeof options) : sizeof options);
    Memory memory(options.arena, options.arena_bytes, model.accelerator);
    Block home;
    memory.reserve(home, kInstanceBytes + most_ports(model) * kBytesPerPort + model.slot_count * kBytesPerSlot +
                             model.state_count * kBytesPerState);
    self = new (home.data) Instance(model, memory, home);
    self->set_up(options);
  });
  if (!done) destroy(self);
  if (created) *created = done ? self : nullptr;
  return !done;
}

void Instance::set_up(const nn2code_options& options) {
  if (options.threads < 0 || options.threads > kMostThreads) fail("threads must be from 0 to %d", kMostThreads);
  cpu = detect_cpu();
  if (options.weights) {
    weights_.borrow(options.weights, options.weights_bytes, model_.weights);
  } else if (options.weights_path) {
    weights_.open(options.weights_path, model_.weights, model_.chunk > 0);
  } else {
    const bool is_here = !model_.weights_path || Weights::exists(model_.weights_name);
    weights_.open(is_here ? model_.weights_name : model_.weights_path, model_.weights, model_.chunk > 0);
  }
  memory_.reserve(arena_, model_.tensor_bytes);
  for (int i = 0; i < model_.slot_count; ++i) {
    slots_[i].is_on_device = model_.accelerator && model_.is_device_slot[i];
    if (model_.slot_bytes[i]) memory_.reserve(slots_[i], model_.slot_bytes[i]);
  }
  int64_t count = options.threads ? options.threads : ThreadPool::default_size();
  if (!options.threads && memory_.is_callers() && model_.thread_bytes) {
    count = within(1 + (memory_.bytes_left() - model_.workspace_bytes) / model_.thread_bytes, 1, count);
  }
  pool_.start(static_cast<int>(count));
  memory_.reserve(workspace_, model_.workspace_bytes + (threads() - 1) * model_.thread_bytes);
  reset(this);
}

void Instance::destroy(Instance* self) {
  // In a child that was forked during a run, the blocks may be half changed.
  if (!self || self->is_running_.is_set()) return;
  Block home = self->home_;
  self->~Instance();
  home.release();
}

// The next run does the work, since another thread may be in one now.
void Instance::reset(Instance* self) {
  if (self && self->model_.state_count) self->wants_reset_.set(true);
}

void Instance::observe(Instance* self, nn2code_observer observer, void* user) {
  if (!self) return;
  self->observer_ = observer;
  self->observer_argument_ = user;
}

void Instance::lend(Instance* self, int32_t output, void* memory, size_t bytes) {
  if (!self || output < 0 || output >= self->edge_count_) return;
  const bool is_aligned = reinterpret_cast<uintptr_t>(memory) % alignof(int64_t) == 0;
  self->edges_[output].lent = is_aligned ? static_cast<char*>(memory) : nullptr;
  self->edges_[output].lent_bytes = static_cast<int64_t>(bytes);
}

int Instance::run(Instance* self, int32_t signature, const nn2code_tensor* inputs, nn2code_tensor* outputs) {
  if (!self) return !attempt([] { fail("the model is null: it was not created"); });
  const StandardFloats floats;
  bool is_done = false;
  attempt_alone(self->is_running_, [&] {
    is_done = attempt([&] { self->run(signature, inputs, outputs); });
    for (int i = 0; i < self->edge_count_; ++i) self->edges_[i].lent = nullptr;
  });
  return !is_done;
}

void Instance::run(int32_t index, const nn2code_tensor* inputs, nn2code_tensor* outputs) {
  if (index < 0 || index >= model_.signature_count) fail("the model has no signature %d", static_cast<int>(index));
  const Signature& signature = model_.signatures[index];
  if ((signature.input_count && !inputs) || (signature.output_count && !outputs)) fail("inputs or outputs are null");
  if (wants_reset_.is_set() && wants_reset_.set(false)) model_.initial_states(*this, states_);
  model_.chunk ? run_in_chunks(signature, inputs, outputs) : run_once(signature, inputs, inputs, outputs);
}

void Instance::run_in_chunks(const Signature& signature, const nn2code_tensor* inputs, nn2code_tensor* outputs) {
  for (int i = 0; i < model_.state_count; ++i) {
    if (is_unfinished_) states_[i].sizes[0] = static_cast<int32_t>(least(lengths_[i], states_[i].dim(0)));
    lengths_[i] = states_[i].dim(0);
  }
  const Port& port = signature.inputs[0];
  require_type("input", port.name, port.dtype, port.shape, port.rank, inputs[0]);
  const int64_t tokens = inputs[0].shape[1], total = lengths_[0] + tokens;
  if (model_.context && total > model_.context) {
    fail("the context of %lld tokens is full: this run would make it %lld", static_cast<long long>(model_.context),
         static_cast<long long>(total));
  }
  const Strided all = as_given(Tensor(nullptr, port.dtype, inputs[0].shape, 2), inputs[0]);
  growing_slots_ = 2 * model_.state_count, room_for_rows_ = model_.context ? model_.context : 2 * total;
  is_unfinished_ = true;
  for (int64_t first = 0; !first || first < tokens; first += model_.chunk) {
    const int64_t shape[] = {all.sizes[0], least(tokens - first, model_.chunk)};
    char* data = all.data ? all.data + first * all.strides[1] * all.item_bytes : nullptr;
    const nn2code_tensor chunk = {data, port.dtype, 2, shape, all.strides, 0};
    run_once(signature, inputs, &chunk, first + model_.chunk < tokens ? nullptr : outputs);
    for (int i = 0; i < growing_slots_; ++i) {  // what a cache has outgrown
      if (slots_[i].allocation && slots_[i ^ 1].data == states_[i / 2].data &&
          slots_[i].bytes < states_[i / 2].bytes()) {
        memory_.release(slots_[i]);
      }
    }
  }
  is_unfinished_ = false;
}

// `first` stands for the first input. Without `outputs`, it only changes the states.
void Instance::run_once(const Signature& signature, const nn2code_tensor* inputs, const nn2code_tensor* first,
                        nn2code_tensor* outputs) {
  for (int i = 0; i < signature.input_count; ++i)
    inputs_[i] = accept(signature.inputs[i], i ? inputs[i] : *first, edges_[i]);
  for (int i = 0; i < model_.state_count; ++i) inputs_[signature.input_count + i] = states_[i];
  for (int i = 0; i < signature.output_count; ++i)
    edges_[i].offered = outputs && outputs[i].data ? offer(signature, outputs, i) : nullptr;

  recorder = nullptr;  // a run that failed may have left one
  signature.run(*this, inputs_, outputs_);
  if (observer_) observer_(observer_argument_, nullptr);

  // An output that still describes the last run's view asks for a view again.
  for (int i = 0; outputs && i < signature.output_count; ++i) {
    if (outputs[i].shape == edges_[i].shape && outputs[i].data == edges_[i].view) outputs[i].data = nullptr;
    if (!outputs[i].data) continue;
    int64_t sizes[kMaxRank];
    for (int axis = 0; axis < outputs_[i].rank; ++axis) sizes[axis] = outputs_[i].dim(axis);
    require_type("output", signature.outputs[i].name, outputs_[i].dtype, sizes, outputs_[i].rank, outputs[i]);
  }
  for (int i = 0; i < model_.state_count; ++i) {
    const Tensor& next = outputs_[signature.output_count + i];
    states_[i] = next.data == states_[i].data ? next : keep(next, states_[i], 2 * i);
  }
  for (int i = 0; outputs && i < signature.output_count; ++i) deliver(outputs_[i], outputs[i], edges_[i]);
}

bool Instance::owns(const void* address) const {
  for (int i = 0; i < model_.slot_count; ++i) {
    if (!slots_[i].is_on_device && slots_[i].holds(address)) return true;
  }
  return arena_.holds(address);
}

Tensor Instance::accept(const Port& port, const nn2code_tensor& given, Edge& edge) {
  require_type("input", port.name, port.dtype, port.shape, port.rank, given);
  Tensor input(given.data, port.dtype, given.shape, port.rank);
  edge.strides = nullptr;
  if (input.size() == 0) return Tensor(arena_.data, port.dtype, given.shape, port.rank);
  if (!given.data) fail("input '%s' has no data", port.name);
  // The last run's output, fed back, would be overwritten while it is still needed.
  if (!is_dense(input, given, port.strided_axes) || owns(given.data)) {
    input.data = input.bytes() <= kCacheLine ? edge.small_staging : memory_.reserve(edge.staging, input.bytes());
    copy(as_given(input, given), input);
  } else if (port.strided_axes) {
    edge.strides = given.strides;
  }
  return input;
}

// An output's memory, if the run can work in it: it is dense and apart from the inputs, and no output will be refused.
char* Instance::offer(const Signature& signature, const nn2code_tensor* outputs, int index) const {
  for (int i = 0; i < signature.output_count; ++i) {
    const Port& port = signature.outputs[i];
    const nn2code_tensor& given = outputs[i];
    if (!given.data) continue;
    bool fits = given.dtype == port.dtype && given.rank == port.rank && !given.on_device && (given.shape || !port.rank);
    for (int axis = 0; fits && axis < port.rank; ++axis)
      fits = port.shape[axis] != kOpen && given.shape[axis] == port.shape[axis];
    if (!fits) return nullptr;
  }
  const nn2code_tensor& given = outputs[index];
  const Tensor y(given.data, signature.outputs[index].dtype, given.shape, given.rank);
  if (!is_dense(y, given, 0) || owns(y.data)) return nullptr;
  const uintptr_t first = reinterpret_cast<uintptr_t>(y.data), bytes = static_cast<uintptr_t>(y.bytes());
  for (int i = 0; i < signature.input_count; ++i) {
    const uintptr_t start = reinterpret_cast<uintptr_t>(inputs_[i].data);
    if (edges_[i].strides || start - first < bytes || first - start < static_cast<uintptr_t>(inputs_[i].bytes()))
      return nullptr;
  }
  for (int i = 0; i < signature.output_count; ++i) {
    if (i != index && reinterpret_cast<uintptr_t>(outputs[i].data) - first < bytes) return nullptr;
  }
  return y.as<char>();
}

void Instance::deliver(const Tensor& result, nn2code_tensor& wanted, Edge& edge) {
  if (edge.offered && result.data == edge.offered) return;
  if (wanted.data && !wanted.strides && result.pitch == result.columns()) {
    if (result.size()) std::memmove(wanted.data, result.data, static_cast<size_t>(result.bytes()));
    return;
  }
  if (wanted.data) return copy(result, as_given(result, wanted));
  for (int axis = 0; axis < result.rank; ++axis) edge.shape[axis] = result.dim(axis);
  edge.view = result.data;
  wanted = {result.data, result.dtype, result.rank, edge.shape, nullptr, 0};
}

}  // namespace NN2CODE_NAMESPACE
