#include "max_pooling.h"

#include <algorithm>
#include <cstring>
#include <limits>

namespace NN2CODE_NAMESPACE::acl {
namespace {

using arm_compute::Coordinates;
using arm_compute::ITensor;
using arm_compute::PoolingLayerInfo;

// By the bits, so that neither -ffast-math nor a float16 in software gets in the way.
template <class Bits>
bool are_finite(const uint8_t* elements, size_t count) {
  constexpr Bits kExponent = static_cast<Bits>(sizeof(Bits) == 4 ? 0x7f800000 : 0x7c00);
  Bits largest = 0;
  for (size_t i = 0; i < count; ++i) {
    Bits bits;
    std::memcpy(&bits, elements + i * sizeof bits, sizeof bits);
    largest = std::max<Bits>(largest, bits & kExponent);
  }
  return largest != kExponent;
}

template <class Float, class Bits>
void mend(const ITensor& input, ITensor& output, const PoolingLayerInfo& info) {
  const auto size = [](const ITensor& x, size_t axis) { return static_cast<int>(x.info()->dimension(axis)); };
  const auto& geometry = info.pad_stride_info;
  const int channels = size(output, 0), width = size(output, 1), height = size(output, 2);
  for (int pixel = 0; pixel < width * height * size(output, 3); ++pixel) {
    const int x = pixel % width, y = pixel / width % height, image = pixel / width / height;
    uint8_t* maxima = output.ptr_to_element(Coordinates(0, x, y, image));
    if (are_finite<Bits>(maxima, channels)) continue;

    const int left = x * static_cast<int>(geometry.stride().first) - static_cast<int>(geometry.pad_left());
    const int top = y * static_cast<int>(geometry.stride().second) - static_cast<int>(geometry.pad_top());
    const int right = std::min(left + static_cast<int>(info.pool_size.width), size(input, 1));
    const int bottom = std::min(top + static_cast<int>(info.pool_size.height), size(input, 2));
    Float* best = reinterpret_cast<Float*>(maxima);
    std::fill_n(best, channels, std::numeric_limits<Float>::lowest());
    for (int row = std::max(top, 0); row < bottom; ++row) {
      for (int column = std::max(left, 0); column < right; ++column) {
        const auto* values = reinterpret_cast<const Float*>(input.ptr_to_element(Coordinates(0, column, row, image)));
        for (int c = 0; c < channels; ++c) best[c] = values[c] > best[c] ? values[c] : best[c];
      }
    }
  }
}

}  // namespace

void mend_maxima(const ITensor& input, ITensor& output, const PoolingLayerInfo& info) {
  if (input.info()->data_type() == arm_compute::DataType::F16) {
    mend<arm_compute::half, uint16_t>(input, output, info);
  } else {
    mend<float, uint32_t>(input, output, info);
  }
}

}  // namespace NN2CODE_NAMESPACE::acl
