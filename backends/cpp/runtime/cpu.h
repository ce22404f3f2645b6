// What the processor can do.
#pragma once

#include "machine.h"

namespace NN2CODE_NAMESPACE {

struct Cpu {
  Isa isa = Isa::portable;
  bool has_dot_product = false;
  bool has_i8mm = false;                              // Arm's products of small matrices of bytes
  int64_t l1_bytes = 32 << 10, l2_bytes = 256 << 10;  // of one core
};

// The features are named as GCC and Clang name them, with commas between.
bool processor_has(const char* features);

// Takes the build's best instruction set that the processor has. NN2CODE_ISA in the environment caps that.
Cpu detect_cpu();

// While one lives, this thread rounds to nearest and keeps subnormal numbers, whatever the program has chosen.
// Linking with -ffast-math is enough to choose otherwise.
class StandardFloats {
 public:
  StandardFloats();
  StandardFloats(const StandardFloats&) = delete;
  ~StandardFloats();

 private:
  uintptr_t saved_;
};

// While one lives, this thread takes subnormal numbers for zero; many processors are very slow on them.
class FlushSubnormals {
 public:
  FlushSubnormals();
  ~FlushSubnormals();

 private:
  [[maybe_unused]] unsigned saved_ = 0;
};

}  // namespace NN2CODE_NAMESPACE
