// All that differs between releases of the Arm Compute Library. Its headers hold no version number.
#pragma once

#include <arm_compute/core/ITensorInfo.h>
#include <arm_compute/core/KernelDescriptors.h>
#include <arm_compute/core/Types.h>

#include "../runtime/failure.h"

// MatMul and GELU are in every release that has this folder, which came in 23.08.
#if __has_include(<arm_compute/function_info/MatMulInfo.h>)
#define NN2CODE_ACL_RECENT
#include <arm_compute/function_info/ActivationLayerInfo.h>
#include <arm_compute/function_info/FullyConnectedLayerInfo.h>
#include <arm_compute/function_info/MatMulInfo.h>
#elif defined(NN2CODE_ACL_NEEDS_RECENT)
#error "this model has a MatMul or a GELU, which need release 23.08 of the Arm Compute Library, or a later one"
#endif

namespace NN2CODE_NAMESPACE::acl {

#ifdef NN2CODE_ACL_RECENT
constexpr bool kScaleUsesPadding = false;

// MatMul would else keep what its operands held in the first run.
inline void mark_variable(arm_compute::ITensorInfo* info) { info->set_are_values_constant(false); }
#else
constexpr bool kScaleUsesPadding = true;
#endif

// Makes a maximum start from the lowest finite value, as it always does in old releases, and not from minus infinity.
inline arm_compute::PoolingLayerInfo from_lowest(arm_compute::PoolingLayerInfo info) {
#ifdef NN2CODE_ACL_RECENT
  info.use_inf_as_limit = false;
#endif
  return info;
}

inline arm_compute::ScaleKernelInfo scale_info(arm_compute::InterpolationPolicy interpolation,
                                               arm_compute::SamplingPolicy sampling, bool align_corners) {
  arm_compute::ScaleKernelInfo info(interpolation, arm_compute::BorderMode::REPLICATE);
  info.sampling_policy = sampling;
  info.align_corners = align_corners;
  info.use_padding = kScaleUsesPadding;
  return info;
}

}  // namespace NN2CODE_NAMESPACE::acl
