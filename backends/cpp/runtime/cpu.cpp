#define _CRT_SECURE_NO_WARNINGS
#include "cpu.h"

#include <cstdlib>
#include <cstring>
#include <initializer_list>

#include "failure.h"

#ifdef NN2CODE_X86
#include <xmmintrin.h>
#if defined(_MSC_VER) && !defined(__clang__)
#include <intrin.h>
#else
#include <cpuid.h>
#endif
#elif defined(NN2CODE_ARM64) && defined(__APPLE__)
#include <sys/sysctl.h>
#elif defined(NN2CODE_ARM64) && defined(_WIN32)
#include "windows_api.h"
#elif defined(NN2CODE_ARM64) && defined(__linux__)
#include <sys/auxv.h>
#endif

namespace NN2CODE_NAMESPACE {
namespace {

// Its name is that of GCC and Clang.
struct Feature {
  const char* name;
  bool is_present;
};

// Whether the processor has each of `wanted`, which commas part.
bool has_all(std::initializer_list<Feature> known, const char* wanted) {
  for (size_t length; *wanted; wanted += length + (wanted[length] == ',')) {
    length = std::strcspn(wanted, ",");
    bool is_present = false;
    for (const Feature& feature : known) {
      is_present |=
          feature.is_present && std::strlen(feature.name) == length && !std::memcmp(feature.name, wanted, length);
    }
    if (!is_present) return false;
  }
  return true;
}

#ifdef NN2CODE_X86
struct Registers {
  unsigned a, b, c, d;
};

Registers cpuid(unsigned leaf, unsigned part = 0) {
#if defined(_MSC_VER) && !defined(__clang__)
  int r[4];
  __cpuidex(r, static_cast<int>(leaf), static_cast<int>(part));
  return {unsigned(r[0]), unsigned(r[1]), unsigned(r[2]), unsigned(r[3])};
#else
  Registers r;
  __cpuid_count(leaf, part, r.a, r.b, r.c, r.d);
  return r;
#endif
}

// The vector registers that the operating system saves.
unsigned saved_state() {
#if defined(_MSC_VER) && !defined(__clang__)
  return static_cast<unsigned>(_xgetbv(0));
#else
  unsigned low, high;
  __asm__("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
  return low;
#endif
}

bool bit(unsigned bits, int number) { return bits >> number & 1; }

bool has_features(const char* features) {
  const Registers basic = cpuid(1), more = cpuid(0).a >= 7 ? cpuid(7) : Registers(),
                  latest = more.a ? cpuid(7, 1) : Registers();
  const unsigned state = bit(basic.c, 27) && bit(basic.c, 28) ? saved_state() : 0;
  const bool ymm = (state & 0x6) == 0x6, zmm = (state & 0xe6) == 0xe6;
  return has_all({{"fma", ymm && bit(basic.c, 12)},
                  {"f16c", ymm && bit(basic.c, 29)},
                  {"avx2", ymm && bit(more.b, 5)},
                  {"avxvnni", ymm && bit(latest.a, 4)},
                  {"avx512f", zmm && bit(more.b, 16)},
                  {"avx512dq", zmm && bit(more.b, 17)},
                  {"avx512bw", zmm && bit(more.b, 30)},
                  {"avx512vl", zmm && bit(more.b, 31)},
                  {"avx512vnni", zmm && bit(more.c, 11)}},
                 features);
}

// AMD states it, and Intel its ways, lines and sets.
int64_t l1_bytes() {
  if (const unsigned size = cpuid(0x80000000).a >= 0x80000005 ? cpuid(0x80000005).c >> 24 : 0)
    return int64_t{size} << 10;
  const Registers cache = cpuid(0).a >= 4 ? cpuid(4) : Registers();
  return (int64_t{cache.b >> 22} + 1) * ((cache.b & 0xfff) + 1) * (int64_t{cache.c} + 1);
}

int64_t l2_bytes() { return cpuid(0x80000000).a >= 0x80000006 ? int64_t{cpuid(0x80000006).c >> 16} << 10 : 0; }
#else
// A feature of Arm, as each system names it.
struct ArmFeature {
  const char* apple;
  int linux_word, linux_bit, windows;
};

bool has([[maybe_unused]] const ArmFeature& feature) {
#if defined(NN2CODE_ARM64) && defined(__APPLE__)
  int answer = 0;
  size_t size = sizeof answer;
  return !sysctlbyname(feature.apple, &answer, &size, nullptr, 0) && answer;
#elif defined(NN2CODE_ARM64) && defined(_WIN32)
  return IsProcessorFeaturePresent(static_cast<DWORD>(feature.windows));
#elif defined(NN2CODE_ARM64) && defined(__linux__)  // Android too
  return getauxval(feature.linux_word == 2 ? AT_HWCAP2 : AT_HWCAP) >> feature.linux_bit & 1;
#else
  return false;
#endif
}

bool has_features(const char* features) {
#ifdef __ARM_FEATURE_DOTPROD
  const bool has_dot_product = true;
#else
  const bool has_dot_product = has({"hw.optional.arm.FEAT_DotProd", 1, 20, 43});
#endif
  return has_all({{"dotprod", has_dot_product},
                  {"i8mm", has({"hw.optional.arm.FEAT_I8MM", 2, 13, 66})},
                  {"fp16", has({"hw.optional.arm.FEAT_FP16", 1, 10, 67})}},
                 features);
}

int64_t l1_bytes() { return 0; }
int64_t l2_bytes() { return 0; }
#endif

// The best instruction set that the environment allows.
Isa allowed_isa() {
#ifndef NN2CODE_NO_FILES
  if (const char* cap = std::getenv("NN2CODE_ISA"); cap && *cap) {
    for (const char* const& name : kIsaNames) {
      if (!std::strcmp(cap, name)) return static_cast<Isa>(&name - kIsaNames);
    }
    fail("NN2CODE_ISA is '%s', but must be one of %s", cap, kAllIsaNames);
  }
#endif
  return Isa();
}

// The register that controls floats. `kModes` are its bits for rounding, flushing and traps.
#if defined(NN2CODE_X86)
constexpr uintptr_t kModes = 0xffc0, kStandardModes = 0x1f80;
uintptr_t float_control() { return _mm_getcsr(); }
void set_float_control(uintptr_t bits) { _mm_setcsr(static_cast<unsigned>(bits)); }
#elif defined(NN2CODE_ARM64) && defined(NN2CODE_HAS_ASM)
constexpr uintptr_t kModes = 0x5c89f00, kStandardModes = 0;
uintptr_t float_control() {
  uint64_t bits;
  __asm__ volatile("mrs %0, fpcr" : "=r"(bits));
  return bits;
}
void set_float_control(uint64_t bits) { __asm__ volatile("msr fpcr, %0" : : "r"(bits) : "memory"); }
#elif defined(__arm__) && defined(__ARM_FP) && defined(__GNUC__)
constexpr uintptr_t kModes = 0x1c00000, kStandardModes = 0;
uintptr_t float_control() {
  uintptr_t bits;
  __asm__ volatile("vmrs %0, fpscr" : "=r"(bits));
  return bits;
}
void set_float_control(uintptr_t bits) { __asm__ volatile("vmsr fpscr, %0" : : "r"(bits) : "memory"); }
#else
constexpr uintptr_t kModes = 0, kStandardModes = 0;
uintptr_t float_control() { return 0; }
void set_float_control(uintptr_t) {}
#endif

}  // namespace

bool processor_has(const char* features) { return has_features(features); }

Cpu detect_cpu() {
  const Isa allowed = allowed_isa();
  const InstructionSet *best = nullptr, *chosen = nullptr, *last = nullptr;
  for (const InstructionSet& set : kInstructionSets) {
    last = &set;
    if (!processor_has(set.features)) continue;
    if (!best) best = &set;
    if (!chosen || chosen->isa < allowed) chosen = &set;
  }
  if (!chosen) fail("this build needs %s, which this processor lacks", last->title);
  Cpu cpu;
  cpu.isa = chosen->isa;
  // A processor that is held below its own set gets the plain integer kernels too.
  cpu.has_dot_product = chosen == best && *chosen->dot_product && processor_has(chosen->dot_product);
  cpu.has_i8mm = cpu.has_dot_product && processor_has("i8mm");
  cpu.l1_bytes = most(cpu.l1_bytes, l1_bytes());
  cpu.l2_bytes = most(cpu.l2_bytes, l2_bytes());
#ifdef NN2CODE_NEEDS_DOT_PRODUCT
  if (*chosen->dot_product && !cpu.has_dot_product)
    fail("this build needs %s, which this processor lacks", chosen->dot_product);
#endif
  return cpu;
}

StandardFloats::StandardFloats() : saved_(float_control()) {
  if ((saved_ & kModes) != kStandardModes) set_float_control((saved_ & ~kModes) | kStandardModes);
}

StandardFloats::~StandardFloats() {
  if ((saved_ & kModes) != kStandardModes) set_float_control(saved_);
}

#ifdef NN2CODE_X86
FlushSubnormals::FlushSubnormals() : saved_(_mm_getcsr()) { _mm_setcsr(saved_ | 0x8040); }
FlushSubnormals::~FlushSubnormals() { _mm_setcsr(saved_); }
#else
FlushSubnormals::FlushSubnormals() {}
FlushSubnormals::~FlushSubnormals() {}
#endif

}  // namespace NN2CODE_NAMESPACE
