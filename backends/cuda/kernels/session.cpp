#include "session.h"

#include <algorithm>
#include <filesystem>

#include "../runtime/strided_copy.h"
#include "transfers.h"

namespace NN2CODE_NAMESPACE {
namespace gpu {
namespace {

thread_local Session* running = nullptr;

// Makes a failure of the host's part one of ours.
void pass_on(int status) {
  if (status) fail("%s", std::string(last_failure()).c_str());
}

size_t most_ports(const Description& model) {
  int ports = 0;
  for (int i = 0; i < model.signature_count; ++i)
    ports = std::max({ports, model.signatures[i].input_count, model.signatures[i].output_count});
  return static_cast<size_t>(ports);
}

// Beside the file that the weights come from.
std::string tuning_path(const Description& model, const nn2code_options& options) {
  if (options.weights) return "";
  const bool is_here = !model.weights_path || Weights::exists(model.weights_name);
  const char* weights = options.weights_path ? options.weights_path : is_here ? model.weights_name : model.weights_path;
  const auto path = std::filesystem::absolute(std::filesystem::u8path(weights)).replace_extension(".tuning").u8string();
  return {path.begin(), path.end()};
}

}  // namespace

Session::Session(const Description& model, const Settings& settings)
    : model_(model),
      wrapped_(model),
      signatures_(model.signatures, model.signatures + model.signature_count),
      edges_(most_ports(model)),
      host_inputs_(edges_.size() + 1),
      results_(edges_.size() + 1),
      staged_(edges_.size() + static_cast<size_t>(model.state_count)) {
  for (Signature& signature : signatures_) signature.run = execute;
  wrapped_.signatures = signatures_.data();
  wrapped_.accelerator = &device_, wrapped_.is_device_slot = settings.is_device_slot;
}

int Session::create(const Description& model, const Settings& settings, const nn2code_options* options,
                    Session** created) {
  if (created) *created = nullptr;
  return !attempt([&] {
    if (!created) fail("there is no place to return the model in");
    std::unique_ptr<Session> self(new Session(model, settings));
    self->set_up(settings, options);
    *created = self.release();
  });
}

void Session::set_up(const Settings& settings, const nn2code_options* given) {
  nn2code_options options = {};
  if (given) std::memcpy(&options, given, given->size ? std::min(given->size, sizeof options) : sizeof options);
  if (options.arena) fail("a model on a GPU allocates its own memory, so the options cannot give an arena");
  device_.open(static_cast<cudaStream_t>(options.stream));
  device_.allows_tf32 = settings.allows_tf32;
  pass_on(Instance::create(wrapped_, &options, &host_));

  device_.tuning.set_kernels(settings.kernels_digest);
  device_.tuning.use(tuning_path(model_, options));
  device_.arena.reserve(settings.tensor_bytes);
  upload_bytes(device_.weights.reserve(model_.weights.bytes), host_->weights<char>(0), model_.weights.bytes);
  device_.wait();
}

int Session::use_tuning(Session* self, const char* path) {
  if (!self) return Instance::run(nullptr, 0, nullptr, nullptr);
  return !attempt_alone(self->is_running_, [&] { self->device_.tuning.use(path ? path : ""); });
}

void Session::observe(Session* self, nn2code_observer observer, void* user) {
  if (!self) return;
  self->observer_ = observer;
  self->observer_argument_ = user;
  const nn2code_observer after_waiting = [](void* argument, const char* layer) {
    Session& session = *static_cast<Session*>(argument);
    session.device_.wait();
    session.observer_(session.observer_argument_, layer);
    session.device_.enter(), running = &session;  // the observer may have run another model
  };
  Instance::observe(self->host_, observer ? after_waiting : nullptr, self);
}

int Session::run(Session* self, int32_t signature, const nn2code_tensor* inputs, nn2code_tensor* outputs) {
  if (!self) return Instance::run(nullptr, signature, inputs, outputs);
  return !attempt_alone(self->is_running_, [&] {
    const bool is_done = attempt([&] { self->run(signature, inputs, outputs); });
    if (!is_done) self->device_.settle();
    pass_on(!is_done);
  });
}

void Session::run(int32_t index, const nn2code_tensor* inputs, nn2code_tensor* outputs) {
  if (index < 0 || index >= model_.signature_count) fail("the model has no signature %d", static_cast<int>(index));
  const Signature& signature = signatures_[index];
  if ((signature.input_count && !inputs) || (signature.output_count && !outputs)) fail("inputs or outputs are null");
  device_.enter();
  running = this, signature_ = index, given_ = inputs, wanted_ = outputs;

  // The host's part checks every input, but reads only those on the host.
  device_.run_waits = device_.owns_stream();
  for (int i = 0; i < signature.input_count; ++i) {
    if (!i && model_.chunk && inputs[i].on_device) fail("a decoder takes its tokens from the host");
    host_inputs_[i] = inputs[i];
    host_inputs_[i].on_device = 0;
    if (inputs[i].on_device) host_inputs_[i].strides = nullptr;
    device_.run_waits |= !inputs[i].on_device;
  }
  for (int i = 0; i < signature.output_count; ++i) {
    if (outputs[i].data == edges_[i].view && outputs[i].shape == edges_[i].shape) outputs[i].data = nullptr;
  }
  std::fill(results_.begin(), results_.end(), nn2code_tensor());
  pass_on(Instance::run(host_, index, host_inputs_.data(), results_.data()));
  for (int i = 0; i < signature.output_count; ++i) {
    const nn2code_tensor& result = results_[i];
    deliver(Tensor(result.data, signature.outputs[i].dtype, result.shape, result.rank), result, outputs[i], edges_[i]);
  }
  device_.run_waits ? device_.wait() : device_.tape.play();
  device_.tuning.save();
}

// Kernels read an input on the device where it lies, if it is dense and aligned, and not the last run's output.
Tensor Session::stage(const Tensor& accepted, const nn2code_tensor& given, Edge& edge) {
  const bool stays = given.on_device && !given.strides && alignment_of(given.data) == 16 && !device_.owns(given.data);
  if (stays && accepted.size()) return accepted;
  Tensor input = accepted;
  if (input.size() && given.on_device && device_.owns(given.data)) {  // it may overlap where it is going
    Tensor apart = accepted;
    apart.data = device_.scratch(Device::operand, input.bytes());
    copy({as_given(input, given), input.dtype}, apart);
    input.data = edge.input.reserve(input.bytes());
    return copy_bytes(input.data, apart.data, input.bytes()), input;
  }
  input.data = edge.input.reserve(input.bytes());
  if (!input.size()) return input;
  if (given.on_device) {
    copy({as_given(input, given), input.dtype}, input);
  } else {
    upload_bytes(input.data, accepted.data, input.bytes());
  }
  return input;
}

void Session::execute(Context& cx, const Tensor* inputs, Tensor* outputs) {
  Session& self = *running;
  const Signature& signature = self.model_.signatures[self.signature_];
  for (int i = 0; i < signature.input_count; ++i)
    self.staged_[i] = self.stage(inputs[i], self.given_[i], self.edges_[i]);
  std::copy_n(inputs + signature.input_count, self.model_.state_count, self.staged_.begin() + signature.input_count);
  signature.run(cx, self.staged_.data(), outputs);

  // A run that fails must not change the states, which the host's part does next.
  self.device_.wait_for_checks();
  for (int i = 0; i < signature.output_count; ++i) {
    const nn2code_tensor& wanted = self.wanted_[i];
    const Tensor& result = outputs[i];
    const bool fits = wanted.dtype == result.dtype && wanted.rank == result.rank && (!result.rank || wanted.shape);
    if (wanted.data && !(fits && std::equal(result.sizes, result.sizes + result.rank, wanted.shape)))
      fail("output '%s' has another type or shape than the result", signature.outputs[i].name);
  }
}

void Session::deliver(const Tensor& result, const nn2code_tensor& described, nn2code_tensor& wanted, Edge& edge) {
  const bool wants_view = !wanted.data;
  if (wants_view) {
    const int32_t on_device = wanted.on_device;
    wanted = described;
    wanted.on_device = on_device;
    edge.view = wanted.data, edge.shape = wanted.shape;
    if (on_device) return;
  }
  if (wanted.on_device) return copy(result, {as_given(result, wanted), result.dtype});
  if (!wants_view && !wanted.strides) return download_bytes(wanted.data, result.data, result.bytes());
  Tensor on_host = result;
  on_host.data = edge.output.reserve(result.bytes());
  download_bytes(on_host.data, result.data, result.bytes());
  if (wants_view) {
    edge.view = wanted.data = on_host.data;
  } else if (result.size()) {
    NN2CODE_NAMESPACE::copy(on_host, as_given(result, wanted));
  }
}

}  // namespace gpu
}  // namespace NN2CODE_NAMESPACE
