#include "cublas_plan.h"

#include <cublasLt.h>

namespace NN2CODE_NAMESPACE {
namespace gpu {
namespace {

constexpr size_t kWorkspaceBytes = 32 << 20;
constexpr int kMostAlgorithms = 8;

void check(cublasStatus_t status, const char* doing) {
  if (status != CUBLAS_STATUS_SUCCESS) fail("cuBLASLt failed while %s: %s", doing, cublasLtGetStatusString(status));
}

template <class T>
using Owned = std::shared_ptr<std::remove_pointer_t<T>>;

cublasLtHandle_t handle() {
  struct Handle : Kept {
    cublasLtHandle_t value = nullptr;
    Handle() { check(cublasLtCreate(&value), "starting"); }
    ~Handle() override { static_cast<void>(cublasLtDestroy(value)); }
  };
  return device().kept<Handle>({kCublasHandle}, [] { return std::make_unique<Handle>(); }).value;
}

cudaDataType_t data_type(DType dtype) {
  return dtype == float32 ? CUDA_R_32F : dtype == float16 ? CUDA_R_16F : CUDA_R_16BF;
}

// How much of an epilogue the library's kernel does.
enum class Fusing : char { nothing = 'n', sums = 's', all = 'a' };

// The parts that the library's kernel does, and those that come after it.
std::pair<Epilogue, Epilogue> split(const Epilogue& e, Fusing fusing) {
  if (fusing == Fusing::all) return {e, {}};
  if (fusing == Fusing::nothing) return {{}, e};
  Epilogue rest = e;
  return {Epilogue().bias(e.biases), rest.bias(nullptr)};
}

// cuBLAS writes float32 products only as float32.
DType sums_type(const Product& p) { return p.dtype == float32 ? float32 : p.y_dtype; }

bool takes_all(const Product& p, const Epilogue& e) {
  // Its GELU is the one with tanh, and is only as exact as a 16-bit result needs.
  const bool takes_gelu = e.activation == Activation::gelu_tanh && p.y_dtype != float32;
  const bool takes_function =
      e.activation == Activation::none ? !e.clamps() || (e.low == 0 && e.high == INFINITY) : takes_gelu;
  const bool adds_last = !e.is_late || (e.activation == Activation::none && !e.clamps());
  return takes_function && !e.scales && sums_type(p) == p.y_dtype &&
         (!e.other || (adds_last && e.other_dtype == p.y_dtype));
}

// cuBLAS stores columns first, so it computes the transposed result, from the operands in the other order.
class Plan {
 public:
  cublasLtMatmulAlgo_t algorithm = {};

  Plan(const Product& p, const Epilogue& whole, Fusing fusing) : fusing_(fusing) {
    const Epilogue e = split(whole, fusing).first;
    b_ = layout(p.dtype, p.b, p.depth, p.columns, p.batches);
    a_ = layout(p.dtype, p.a, p.rows, p.depth, p.batches);
    y_ = layout(sums_type(p), {p.y, p.columns, p.rows * p.columns, false}, p.rows, p.columns, p.batches);
    cublasLtMatmulDesc_t operation = nullptr;
    const bool is_tf32 = p.dtype == float32 && device().allows_tf32;
    check(cublasLtMatmulDescCreate(&operation, is_tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F, CUDA_R_32F),
          "describing a product");
    operation_.reset(operation, cublasLtMatmulDescDestroy);
    set(CUBLASLT_MATMUL_DESC_TRANSA, p.b.is_transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
    set(CUBLASLT_MATMUL_DESC_TRANSB, p.a.is_transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
    const bool is_gelu = e.activation == Activation::gelu_tanh;
    if (e.biases) {
      set(CUBLASLT_MATMUL_DESC_EPILOGUE, is_gelu      ? CUBLASLT_EPILOGUE_GELU_BIAS
                                         : e.clamps() ? CUBLASLT_EPILOGUE_RELU_BIAS
                                                      : CUBLASLT_EPILOGUE_BIAS);
      set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias_as(e, p.columns, sums_type(p)));
    } else if (is_gelu || e.clamps()) {
      set(CUBLASLT_MATMUL_DESC_EPILOGUE, is_gelu ? CUBLASLT_EPILOGUE_GELU : CUBLASLT_EPILOGUE_RELU);
    }
  }

  std::vector<cublasLtMatmulHeuristicResult_t> suggestions(const Product& p, const Epilogue& e) const {
    cublasLtMatmulPreference_t preference = nullptr;
    check(cublasLtMatmulPreferenceCreate(&preference), "choosing a kernel");
    const Owned<cublasLtMatmulPreference_t> owned(preference, cublasLtMatmulPreferenceDestroy);
    auto prefer = [&](cublasLtMatmulPreferenceAttributes_t name, auto value) {
      check(cublasLtMatmulPreferenceSetAttribute(preference, name, &value, sizeof value), "choosing a kernel");
    };
    prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t{kWorkspaceBytes});
    prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, uint32_t(alignment_of(p.b.data)));
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, uint32_t(alignment_of(p.a.data)));
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, uint32_t(least(alignment_of(p.y), alignment_of(e.other))));
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, uint32_t(alignment_of(p.y)));
    std::vector<cublasLtMatmulHeuristicResult_t> found(kMostAlgorithms);
    int count = 0;
    const cublasStatus_t status =
        cublasLtMatmulAlgoGetHeuristic(handle(), operation_.get(), b_.get(), a_.get(), y_.get(), y_.get(), preference,
                                       kMostAlgorithms, found.data(), &count);
    if (status != CUBLAS_STATUS_NOT_SUPPORTED) check(status, "choosing a kernel");
    found.resize(status == CUBLAS_STATUS_SUCCESS ? count : 0);
    return found;
  }

  bool is_possible() const {
    cublasLtMatmulHeuristicResult_t result = {};
    return cublasLtMatmulAlgoCheck(handle(), operation_.get(), b_.get(), a_.get(), y_.get(), y_.get(), &algorithm,
                                   &result) == CUBLAS_STATUS_SUCCESS &&
           result.workspaceSize <= kWorkspaceBytes;
  }

  std::string recipe() const {
    return static_cast<char>(fusing_) + std::string(reinterpret_cast<const char*>(&algorithm), sizeof algorithm);
  }

  void note(const Product& p, const Epilogue& whole) const {
    const auto [e, rest] = split(whole, fusing_);
    const Tensor y(p.y, p.y_dtype, {p.batches * p.rows, p.columns});
    Tensor sums(p.y, sums_type(p), {p.batches * p.rows, p.columns});
    if (sums.dtype != y.dtype) sums.data = device().scratch(Device::sums, sums.bytes());
    const void* bias = bias_as(e, p.columns, sums.dtype);
    device().tape.call(execute, {this, device().scratch(Device::library, kWorkspaceBytes), p.a.data, p.b.data, bias,
                                 e.other, sums.data});
    apply_epilogue(sums, rest, y);
  }

 private:
  static void execute(const void* const* arguments, cudaStream_t stream) {
    const Plan& plan = *static_cast<const Plan*>(arguments[0]);
    const void *a = arguments[2], *b = arguments[3], *bias = arguments[4], *residual = arguments[5];
    void *workspace = const_cast<void*>(arguments[1]), *y = const_cast<void*>(arguments[6]);
    const float one = 1, beta = residual ? 1.0f : 0.0f;
    if (bias) plan.set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias);
    check(cublasLtMatmul(handle(), plan.operation_.get(), &one, b, plan.b_.get(), a, plan.a_.get(), &beta,
                         residual ? residual : y, plan.y_.get(), y, plan.y_.get(), &plan.algorithm, workspace,
                         kWorkspaceBytes, stream),
          "multiplying matrices");
  }

  static Owned<cublasLtMatrixLayout_t> layout(DType dtype, const Matrices& m, int64_t rows, int64_t columns,
                                              int64_t batches) {
    if (m.is_transposed) std::swap(rows, columns);
    cublasLtMatrixLayout_t made = nullptr;
    check(cublasLtMatrixLayoutCreate(&made, data_type(dtype), columns, rows, m.leading), "describing a matrix");
    const Owned<cublasLtMatrixLayout_t> owned(made, cublasLtMatrixLayoutDestroy);
    auto describe = [&](cublasLtMatrixLayoutAttribute_t name, auto value) {
      check(cublasLtMatrixLayoutSetAttribute(made, name, &value, sizeof value), "describing a matrix");
    };
    describe(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, static_cast<int32_t>(batches));
    describe(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, batches > 1 ? m.batch_stride : int64_t{0});
    return owned;
  }

  template <class T>
  void set(cublasLtMatmulDescAttributes_t name, T value) const {
    check(cublasLtMatmulDescSetAttribute(operation_.get(), name, &value, sizeof value), "describing a product");
  }

  Fusing fusing_;
  Owned<cublasLtMatmulDesc_t> operation_;
  Owned<cublasLtMatrixLayout_t> a_, b_, y_;
};

Method<Product> method_of(const Plan& chosen) {
  const auto plan = std::make_shared<Plan>(chosen);  // the tape holds its address
  return {[=](const Product& p, const Epilogue& e) { plan->note(p, e); }, [=] { return plan->recipe(); }};
}

}  // namespace

int64_t cublas_version() { return static_cast<int64_t>(cublasLtGetVersion()); }

std::vector<Method<Product>> cublas_methods(const Product& p, const Epilogue& e, const std::string& recipe) {
  std::vector<Method<Product>> methods;
  for (const Fusing fusing : {Fusing::all, Fusing::sums, Fusing::nothing}) {
    if (fusing == Fusing::all ? !takes_all(p, e) : fusing == Fusing::sums && !e.biases) continue;
    if (!recipe.empty() && recipe[0] != static_cast<char>(fusing)) continue;
    Plan plan(p, e, fusing);
    if (recipe.size() == 1 + sizeof plan.algorithm) {
      std::memcpy(&plan.algorithm, recipe.data() + 1, sizeof plan.algorithm);
      if (plan.is_possible()) methods.push_back(method_of(plan));
    } else if (recipe.empty()) {
      for (const auto& each : plan.suggestions(p, e)) plan.algorithm = each.algo, methods.push_back(method_of(plan));
    }
    // A GELU in the library's kernel may cost more than a pass of ours.
    if (!methods.empty() && (fusing != Fusing::all || e.activation == Activation::none)) break;
  }
  return methods;
}

}  // namespace gpu
}  // namespace NN2CODE_NAMESPACE
