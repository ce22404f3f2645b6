// A cuDNN that has no engines, which leaves every convolution to the target's own kernels.
#include "cudnn_plan.h"

namespace NN2CODE_NAMESPACE::gpu {

int64_t cudnn_version() { return 0; }
std::vector<Method<ConvProblem>> cudnn_methods(const ConvProblem&, const Epilogue&, const std::string&) { return {}; }

}  // namespace NN2CODE_NAMESPACE::gpu
