#include "cudnn_plan.h"

#include <cudnn.h>

#include <algorithm>
#include <optional>

namespace NN2CODE_NAMESPACE {
namespace gpu {
namespace {

using Descriptor = std::shared_ptr<std::remove_pointer_t<cudnnBackendDescriptor_t>>;

constexpr int kMostSuggestions = 64, kMostPlans = 6;
constexpr int kMostCompiledPlans = 2;  // each takes seconds to make
constexpr int64_t kMostWorkspaceBytes = int64_t{1} << 30;
enum Uid : int64_t { kX = 1, kWeights, kY, kBias, kResidual, kFirstVirtual };

void check(cudnnStatus_t status, const char* doing) {
  if (status != CUDNN_STATUS_SUCCESS) fail("cuDNN failed while %s: %s", doing, cudnnGetErrorString(status));
}

// False where cuDNN declines, which is no failure: it has no engine for this, or takes no such settings.
bool is_accepted(cudnnStatus_t status, const char* doing) {
  const int category = CUDNN_STATUS_CATEGORY(status);
  if (category == CUDNN_STATUS_NOT_SUPPORTED || category == CUDNN_STATUS_BAD_PARAM ||
      status == CUDNN_STATUS_INTERNAL_ERROR_COMPILATION_FAILED) {
    return false;
  }
  return check(status, doing), true;
}

cudnnHandle_t handle(cudaStream_t stream = device().tape.stream) {
  struct Handle : Kept {
    cudnnHandle_t value = nullptr;
    Handle() { check(cudnnCreate(&value), "starting"); }
    ~Handle() override { static_cast<void>(cudnnDestroy(value)); }
  };
  cudnnHandle_t value = device().kept<Handle>({kCudnnHandle}, [] { return std::make_unique<Handle>(); }).value;
  check(cudnnSetStream(value, stream), "choosing the stream");
  return value;
}

class Builder {
 public:
  explicit Builder(cudnnBackendDescriptorType_t type) {
    cudnnBackendDescriptor_t made = nullptr;
    check(cudnnBackendCreateDescriptor(type, &made), "creating a descriptor");
    descriptor.reset(made, cudnnBackendDestroyDescriptor);
  }

  template <class T>
  Builder& set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, const std::vector<T>& values) {
    check(cudnnBackendSetAttribute(descriptor.get(), name, type, int64_t(values.size()), values.data()),
          "describing a layer");
    return *this;
  }
  template <class T>
  Builder& set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, T value) {
    return check(cudnnBackendSetAttribute(descriptor.get(), name, type, 1, &value), "describing a layer"), *this;
  }
  Builder& set(cudnnBackendAttributeName_t name, const Descriptor& other) {
    return set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, other.get());
  }
  bool finish() { return is_accepted(cudnnBackendFinalize(descriptor.get()), "preparing a layer"); }

  Descriptor descriptor;
};

cudnnDataType_t data_type(DType dtype) {
  return dtype == float32 ? CUDNN_DATA_FLOAT : dtype == float16 ? CUDNN_DATA_HALF : CUDNN_DATA_BFLOAT16;
}

class Graph {
 public:
  std::vector<Descriptor> parts;
  bool is_sound = true;

  Graph(const ConvProblem& p, const Epilogue& e)
      : p_(p), first_axis_(p.in[0] * p.out[0] * p.size[0] == 1 && !p.before[0]) {
    steps_left_ = (e.other != nullptr) + (e.biases != nullptr) + (e.clamps() || e.activation != Activation::none);
    convolve();
    if (e.other)
      then(Builder(CUDNN_BACKEND_POINTWISE_DESCRIPTOR), CUDNN_POINTWISE_ADD,
           tensor(kResidual, e.other, e.other_dtype, p.batch, p.out, p.outputs));
    const int ones[] = {1, 1, 1};
    if (e.biases)
      then(Builder(CUDNN_BACKEND_POINTWISE_DESCRIPTOR), CUDNN_POINTWISE_ADD,
           tensor(kBias, bias_as(e, p.outputs, p.y_dtype), p.y_dtype, 1, ones, p.outputs));
    if (!steps_left_) return;
    Builder activation(CUDNN_BACKEND_POINTWISE_DESCRIPTOR);
    if (e.high < INFINITY) activation.set(CUDNN_ATTR_POINTWISE_RELU_UPPER_CLIP, CUDNN_TYPE_DOUBLE, double{e.high});
    then(activation, *mode_of(e), nullptr);
  }

  static std::optional<cudnnPointwiseMode_t> mode_of(const Epilogue& e) {
    switch (e.activation) {
      case Activation::none:
        return e.low == 0 ? std::optional(CUDNN_POINTWISE_RELU_FWD) : std::nullopt;
      case Activation::sigmoid:
        return CUDNN_POINTWISE_SIGMOID_FWD;
      case Activation::tanh:
        return CUDNN_POINTWISE_TANH_FWD;
      case Activation::gelu:
        return CUDNN_POINTWISE_GELU_FWD;
      case Activation::silu:
        return CUDNN_POINTWISE_SWISH_FWD;
      default:
        return std::nullopt;
    }
  }

  Descriptor finish() {
    if (!is_sound) return nullptr;
    return keep(Builder(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR)
                    .set(CUDNN_ATTR_OPERATIONGRAPH_OPS, CUDNN_TYPE_BACKEND_DESCRIPTOR, operations_)
                    .set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, handle()));
  }

 private:
  Descriptor keep(Builder& builder) {
    is_sound = is_sound && builder.finish();
    return parts.push_back(builder.descriptor), builder.descriptor;
  }

  std::vector<int64_t> spatial(const int* values) const { return {values + first_axis_, values + 3}; }

  // cuDNN names the axes channels first, whatever their order in memory.
  Descriptor tensor(int64_t uid, const void* address, DType dtype, int64_t count, const int* sizes, int64_t channels) {
    std::vector<int64_t> dims = spatial(sizes);
    dims.insert(dims.begin(), {count, channels});
    std::vector<int64_t> strides(dims.size(), 1);
    int64_t stride = channels;
    for (size_t axis = dims.size() - 1; axis > 1; stride *= dims[axis--]) strides[axis] = stride;
    strides[0] = stride;
    return keep(Builder(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
                    .set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, data_type(dtype))
                    .set(CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_TYPE_INT64, dims)
                    .set(CUDNN_ATTR_TENSOR_STRIDES, CUDNN_TYPE_INT64, strides)
                    .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64, uid)
                    .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64, alignment_of(address))
                    .set(CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN, uid >= kFirstVirtual));
  }

  Descriptor next_result() {
    if (!steps_left_) return last_ = tensor(kY, p_.y, p_.y_dtype, p_.batch, p_.out, p_.outputs);
    return last_ = tensor(kFirstVirtual + steps_left_, nullptr, float32, p_.batch, p_.out, p_.outputs);
  }

  void convolve() {
    int after[3];
    for (int axis = 0; axis < 3; ++axis) {
      const int needed = (p_.out[axis] - 1) * p_.stride[axis] + (p_.size[axis] - 1) * p_.dilation[axis] + 1 -
                         p_.in[axis] - p_.before[axis];
      // More engines take even padding.
      after[axis] = p_.before[axis] >= needed && p_.before[axis] < needed + p_.stride[axis] ? p_.before[axis]
                                                                                            : std::max(needed, 0);
      is_sound &= p_.before[axis] >= 0 && after[axis] < needed + p_.stride[axis];
    }
    if (!is_sound) return;
    const Descriptor settings =
        keep(Builder(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR)
                 .set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
                 .set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, CUDNN_CROSS_CORRELATION)
                 .set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, CUDNN_TYPE_INT64, int64_t{3 - first_axis_})
                 .set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, CUDNN_TYPE_INT64, spatial(p_.before))
                 .set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, CUDNN_TYPE_INT64, spatial(after))
                 .set(CUDNN_ATTR_CONVOLUTION_DILATIONS, CUDNN_TYPE_INT64, spatial(p_.dilation))
                 .set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, CUDNN_TYPE_INT64, spatial(p_.stride)));
    const Descriptor x = tensor(kX, p_.x, p_.x_dtype, p_.batch, p_.in, p_.channels), y = next_result();
    const Descriptor weights =
        tensor(kWeights, p_.weights, p_.weights_dtype, p_.outputs, p_.size, p_.channels / p_.groups);
    if (!is_sound) return;
    operations_.push_back(keep(Builder(CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR)
                                   .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, x)
                                   .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W, weights)
                                   .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y, y)
                                   .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC, settings)
                                   .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA, CUDNN_TYPE_FLOAT, 1.0f)
                                   .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA, CUDNN_TYPE_FLOAT, 0.0f))
                              .get());
  }

  void then(Builder function, cudnnPointwiseMode_t mode, const Descriptor& other) {
    --steps_left_;
    const Descriptor x = last_, y = next_result();
    const Descriptor settings = keep(function.set(CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE, mode)
                                         .set(CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT));
    if (!is_sound) return;
    Builder operation(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR);
    operation.set(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, settings)
        .set(CUDNN_ATTR_OPERATION_POINTWISE_XDESC, x)
        .set(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, y);
    if (other) operation.set(CUDNN_ATTR_OPERATION_POINTWISE_BDESC, other);
    operations_.push_back(keep(operation).get());
  }

  const ConvProblem& p_;
  int first_axis_, steps_left_ = 0;
  Descriptor last_;
  std::vector<cudnnBackendDescriptor_t> operations_;
};

std::vector<Descriptor> suggestions(const Descriptor& graph, cudnnBackendHeurMode_t mode) {
  Builder heuristics(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
  heuristics.set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph)
      .set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, mode);
  if (!heuristics.finish()) return {};
  std::vector<Descriptor> configurations;
  cudnnBackendDescriptor_t raw[kMostSuggestions];
  for (auto& each : raw)
    each = configurations.emplace_back(Builder(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR).descriptor).get();
  int64_t count = 0;
  const cudnnStatus_t status = cudnnBackendGetAttribute(heuristics.descriptor.get(), CUDNN_ATTR_ENGINEHEUR_RESULTS,
                                                        CUDNN_TYPE_BACKEND_DESCRIPTOR, kMostSuggestions, &count, raw);
  configurations.resize(is_accepted(status, "suggesting engines") ? least(count, kMostSuggestions) : 0);
  return configurations;
}

template <class Note>
std::vector<Note> notes_on(const Descriptor& configuration, cudnnBackendAttributeName_t name,
                           cudnnBackendAttributeType_t type, int most) {
  const Builder engine(CUDNN_BACKEND_ENGINE_DESCRIPTOR);
  cudnnBackendDescriptor_t raw = engine.descriptor.get();
  std::vector<Note> notes(most);
  int64_t count = 0;
  check(cudnnBackendGetAttribute(configuration.get(), CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1,
                                 &count, &raw),
        "reading an engine");
  check(cudnnBackendGetAttribute(raw, name, type, most, &count, notes.data()), "reading an engine");
  return notes.resize(least(count, most)), notes;
}

bool is_compiled_at_run_time(const Descriptor& configuration) {
  const auto notes = notes_on<cudnnBackendBehaviorNote_t>(configuration, CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE,
                                                          CUDNN_TYPE_BEHAVIOR_NOTE, CUDNN_BEHAVIOR_NOTE_TYPE_COUNT);
  return std::count(notes.begin(), notes.end(), CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION) > 0;
}

bool is_exact_enough(const Descriptor& configuration, DType dtype) {
  const auto notes = notes_on<cudnnBackendNumericalNote_t>(configuration, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE,
                                                           CUDNN_TYPE_NUMERICAL_NOTE, CUDNN_NUMERICAL_NOTE_TYPE_COUNT);
  return std::none_of(notes.begin(), notes.end(), [&](cudnnBackendNumericalNote_t note) {
    if (note == CUDNN_NUMERICAL_NOTE_TENSOR_CORE) return dtype == float32 && !device().allows_tf32;
    return note == CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS ||
           note == CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION || note == CUDNN_NUMERICAL_NOTE_FFT ||
           note == CUDNN_NUMERICAL_NOTE_WINOGRAD || note == CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC;
  });
}

class Plan {
 public:
  // `builder` is finished. The plan refers to the `parts`.
  Plan(const Builder& builder, std::vector<Descriptor> parts) : plan_(builder.descriptor), parts_(std::move(parts)) {
    check(cudnnBackendGetAttribute(plan_.get(), CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1, nullptr,
                                   &workspace_bytes),
          "sizing a workspace");
  }

  // With the code of an engine that was compiled at run time. Empty if cuDNN cannot give it.
  std::string json() const {
    auto get = [&](int64_t room, char* to) {
      int64_t length = 0;
      const cudnnStatus_t status = cudnnBackendGetAttribute(plan_.get(), CUDNN_ATTR_EXECUTION_PLAN_JSON_REPRESENTATION,
                                                            CUDNN_TYPE_CHAR, room, &length, to);
      return status == CUDNN_STATUS_SUCCESS ? length : 0;
    };
    std::string text(static_cast<size_t>(get(0, nullptr)), 0);
    return !text.empty() && get(static_cast<int64_t>(text.size()), text.data()) ? text : "";
  }

  void note(const ConvProblem& p, const Epilogue& e) const {
    const void* bias = bias_as(e, p.outputs, p.y_dtype);
    device().tape.call(
        execute, {plan_.get(), device().scratch(Device::library, workspace_bytes), p.x, p.weights, p.y, bias, e.other});
  }

  int64_t workspace_bytes = 0;

 private:
  // The plan, its workspace, and then the tensors in the order of their numbers.
  static void execute(const void* const* arguments, cudaStream_t stream) {
    std::vector<int64_t> uids;
    std::vector<const void*> addresses;
    for (int64_t uid = kX; uid < kFirstVirtual; ++uid) {
      if (arguments[uid + 1]) uids.push_back(uid), addresses.push_back(arguments[uid + 1]);
    }
    Builder pack(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
    pack.set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, uids)
        .set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, addresses)
        .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, arguments[1]);
    check(cudnnBackendFinalize(pack.descriptor.get()), "binding tensors");
    check(cudnnBackendExecute(handle(stream), const_cast<void*>(arguments[0]), pack.descriptor.get()),
          "running a convolution");
  }

  Descriptor plan_;
  std::vector<Descriptor> parts_;
};

// The first few that cuDNN suggests; none if it has no engine for this.
std::vector<Plan> suggested_plans(const ConvProblem& p, const Epilogue& e) {
  const bool activates = e.clamps() || e.activation != Activation::none;
  if (e.is_late || e.scales || (activates && !Graph::mode_of(e)) || (e.other && e.other_dtype != p.y_dtype)) return {};
  Graph builder(p, e);
  const Descriptor graph = builder.finish();
  std::vector<Plan> plans;
  int compiled = 0;
  for (const cudnnBackendHeurMode_t mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK}) {
    if (!builder.is_sound || !plans.empty()) break;
    for (const Descriptor& configuration : suggestions(graph, mode)) {
      if (plans.size() == kMostPlans || !is_exact_enough(configuration, p.x_dtype)) continue;
      const bool compiles = is_compiled_at_run_time(configuration);
      if (compiles && compiled == kMostCompiledPlans) continue;
      Builder plan(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
      plan.set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, handle())
          .set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, configuration);
      if (!plan.finish()) continue;
      compiled += compiles;
      std::vector<Descriptor> parts = builder.parts;
      parts.push_back(configuration);
      if (plans.emplace_back(plan, parts).workspace_bytes > kMostWorkspaceBytes) plans.pop_back();
    }
  }
  return plans;
}

std::vector<Plan> restored_plan(const std::string& json) {
  Builder plan(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
  plan.set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, handle());
  const bool is_read = !json.empty() && cudnnBackendSetAttribute(
                                            plan.descriptor.get(), CUDNN_ATTR_EXECUTION_PLAN_JSON_REPRESENTATION,
                                            CUDNN_TYPE_CHAR, int64_t(json.size()), json.data()) == CUDNN_STATUS_SUCCESS;
  if (!is_read || cudnnBackendFinalize(plan.descriptor.get()) != CUDNN_STATUS_SUCCESS) return {};
  return {Plan(plan, {})};
}

// Where a convolution without its epilogue stores its sums: in the result, if that has the inputs' type.
ConvProblem into_sums(ConvProblem p) {
  if (p.y_dtype != p.x_dtype) p.y = device().scratch(Device::sums, p.pixels() * p.outputs * size_of(p.x_dtype));
  return p.y_dtype = p.x_dtype, p;
}

Method<ConvProblem> method_of(const Plan& plan, bool is_fused) {
  auto run = [=](const ConvProblem& p, const Epilogue& e) {
    if (is_fused) return plan.note(p, e);
    const ConvProblem alone = into_sums(p);
    plan.note(alone, {});
    apply_epilogue(Tensor(alone.y, alone.y_dtype, {p.pixels(), p.outputs}), e,
                   Tensor(p.y, p.y_dtype, {p.pixels(), p.outputs}));
  };
  return {run, [=] { return (is_fused ? "f" : "a") + plan.json(); }};
}

}  // namespace

int64_t cudnn_version() { return static_cast<int64_t>(cudnnGetVersion()); }

std::vector<Method<ConvProblem>> cudnn_methods(const ConvProblem& p, const Epilogue& e, const std::string& recipe) {
  std::vector<Method<ConvProblem>> methods;
  auto add = [&](const std::vector<Plan>& plans, bool is_fused) {
    for (const Plan& plan : plans) methods.push_back(method_of(plan, is_fused));
  };
  if (!p.inputs()) return {};
  if (!recipe.empty()) return add(restored_plan(recipe.substr(1)), recipe[0] == 'f'), methods;
  add(suggested_plans(p, e), true);
  // cuDNN's best kernels take no epilogue but the usual ones. Sums that go through memory are rounded once more.
  const bool is_usual = e.activation == Activation::none && !e.scales && !e.is_late && p.groups == 1;
  if (methods.empty() || (!is_usual && !e.is_empty() && p.x_dtype == p.y_dtype))
    add(suggested_plans(into_sums(p), {}), false);
  return methods;
}

}  // namespace gpu
}  // namespace NN2CODE_NAMESPACE
