// The emulated GPU has none of Hopper's own instructions.
#include "tensor_map.h"

namespace NN2CODE_NAMESPACE::gpu {

bool has_hopper_kernels() { return false; }
bool can_map_windows(const ConvProblem&) { return false; }
TensorMap map_tiles(const void*, int64_t, std::initializer_list<MappedAxis>) { std::abort(); }
TensorMap map_windows(const ConvProblem&, int, int64_t) { std::abort(); }

}  // namespace NN2CODE_NAMESPACE::gpu
