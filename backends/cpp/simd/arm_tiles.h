// The innermost loops of Arm's products. Each instruction is spelled out, which keeps their order for the processors
// that run in order, and keeps all 32 registers in use without a spill. MSVC has no inline assembly, and does without.
#pragma once

#include "../runtime/machine.h"

#if defined(NN2CODE_HAS_NEON) && defined(NN2CODE_HAS_ASM)
#define NN2CODE_ARM_TILES

#include <arm_neon.h>

#include <utility>

// An instruction on the operands 0, 1 and 2, by its encoding, operand 3. That needs no flag, and no recent assembler.
#define NN2CODE_ENCODED                                                                            \
  ".irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31\n" \
  ".set .Lnumber_of_v\\n, \\n\n"                                                                   \
  ".endr\n"                                                                                        \
  ".inst %c3 | .Lnumber_of_%0 | (.Lnumber_of_%1 << 5) | (.Lnumber_of_%2 << 16)"

namespace NN2CODE_NAMESPACE::arm {

using Register = int8x16_t;

template <int Offset>
NN2CODE_INLINE Register fetch(const void* p) {
  Register x;
  __asm__ volatile("ldr %q0, [%1, #%c2]" : "=w"(x) : "r"(p), "i"(Offset) : "memory");
  return x;
}
NN2CODE_INLINE Register fetch(const void* p, intptr_t offset) {
  Register x;
  __asm__ volatile("ldr %q0, [%1, %2]" : "=w"(x) : "r"(p), "r"(offset) : "memory");
  return x;
}

// Clang finds room for 32 vectors only if a load keeps the register that `x` has, and GCC only if it need not.
#ifdef __clang__
#define NN2CODE_REPLACED "+w"
#else
#define NN2CODE_REPLACED "=w"
#endif
template <int Offset>
NN2CODE_INLINE void fetch_over(Register& x, const void* p) {
  __asm__ volatile("ldr %q0, [%1, #%c2]" : NN2CODE_REPLACED(x) : "r"(p), "i"(Offset) : "memory");
}
NN2CODE_INLINE void fetch_over(Register& x, const void* p, intptr_t offset) {
  __asm__ volatile("ldr %q0, [%1, %2]" : NN2CODE_REPLACED(x) : "r"(p), "r"(offset) : "memory");
}

// Calls `f` with each number below `Count`, as a type.
template <class F, int... I>
NN2CODE_INLINE void each_of(std::integer_sequence<int, I...>, F f) {
  (f(std::integral_constant<int, I>()), ...);
}
template <int Count, class F>
NN2CODE_INLINE void each(F f) {
  each_of(std::make_integer_sequence<int, Count>(), f);
}

// Three kinds of product. A vector of a row serves `kSteps` steps, and `add` multiplies weights by one of its lanes.
// A panel of weights has `kAcross` vectors for each step. `kBlocks` vectors of each row make one turn of the main loop.
struct Floats {
  static constexpr int kSteps = 4, kAcross = 4, kBlocks = 6;
  template <int Lane, class Sum>
  static NN2CODE_INLINE void add(Sum& sum, Register weights, Register row) {
    __asm__ volatile("fmla %0.4s, %1.4s, %2.s[%c3]" : "+w"(sum) : "w"(weights), "w"(row), "i"(Lane));
  }
};
struct Halves {
  static constexpr int kSteps = 8, kAcross = 2, kBlocks = 1;
  template <int Lane, class Sum>
  static NN2CODE_INLINE void add(Sum& sum, Register weights, Register row) {
    constexpr int kFmla = 0x4f001000 | (Lane >> 2) << 11 | (Lane & 3) << 20;
    __asm__ volatile(NN2CODE_ENCODED : "+w"(sum) : "w"(weights), "x"(row), "i"(kFmla));
  }
};
struct FourBytes {
  static constexpr int kSteps = 4, kAcross = 4, kBlocks = 1;
  template <int Lane, class Sum>
  static NN2CODE_INLINE void add(Sum& sum, Register weights, Register row) {
    constexpr int kSdot = 0x4f80e000 | (Lane >> 1) << 11 | (Lane & 1) << 21;
    __asm__ volatile(NN2CODE_ENCODED : "+w"(sum) : "w"(weights), "w"(row), "i"(kSdot));
  }
};

// i8mm's SMMLA. Each side is two runs of eight bytes, and lane 2i + j gets the product of runs i and j.
NN2CODE_INLINE void add_matrices(int32x4_t& sum, Register a, Register b) {
  __asm__ volatile(NN2CODE_ENCODED : "+w"(sum) : "w"(a), "w"(b), "i"(0x4e80a400));
}

// Adds to sums whose vectors are their members `v`.
template <class Kind, int Rows, int Vectors>
class Accumulator {
 public:
  // The rows end at `ends`, and `k` counts the bytes up to there, from below zero. The second panel may be unused.
  template <class Sum>
  static NN2CODE_INLINE void run(Sum (&sums)[Rows][Vectors], const void* const (&ends)[Rows], intptr_t k,
                                 const void* panel, const void* second_panel = nullptr) {
    Accumulator self{ends, {static_cast<const char*>(panel), static_cast<const char*>(second_panel)}, {}, {}};
    if constexpr (Rows * Vectors == 24) {
      // Each block loads the operands of the next, so the last is left to the plain loop.
      constexpr int kTurn = 16 * Kind::kBlocks;
      if (const intptr_t turns = (-k - 16) / kTurn; turns > 0) {
        const void* own[Rows];
        NN2CODE_UNROLL
        for (int r = 0; r < Rows; ++r) own[r] = static_cast<const char*>(ends[r]) + k + turns * kTurn + 16;
        intptr_t ahead[Kind::kBlocks];
        NN2CODE_UNROLL
        for (int block = 0; block < Kind::kBlocks; ++block) ahead[block] = 16 * block - turns * kTurn;
        self.start(k);
        do {
          each<Kind::kBlocks>(
              [&](auto block) NN2CODE_INLINE_LAMBDA { self.template multiply<block, true>(sums, own, ahead[block]); });
          NN2CODE_UNROLL
          for (intptr_t& each_k : ahead) __asm__ volatile("add %0, %0, #%c1" : "+r"(each_k) : "i"(kTurn));
          self.advance(Kind::kBlocks);
        } while (ahead[0]);
        k += turns * kTurn;
      }
    }
    for (; k; k += 16, self.advance(1)) self.start(k), self.template multiply<0, false>(sums, ends, 0);
  }

  const void* const (&ends_)[Rows];
  const char* panels_[2];
  Register rows_[Rows], weights_[2];

 private:
  static constexpr int kLoads = Kind::kSteps * Vectors, kStepBytes = 16 * Kind::kAcross;

  template <int Number, bool IsFirst>
  NN2CODE_INLINE void fetch_weights() {
    constexpr int kVector = Number % Vectors, kOffset = Number / Vectors * kStepBytes + kVector % Kind::kAcross * 16;
    const char* panel = panels_[kVector / Kind::kAcross];
    IsFirst ? void(weights_[Number % 2] = fetch<kOffset>(panel)) : fetch_over<kOffset>(weights_[Number % 2], panel);
  }

  NN2CODE_INLINE void start(intptr_t k) {
    fetch_weights<0, true>();
    NN2CODE_UNROLL
    for (int r = 0; r < Rows; ++r) rows_[r] = fetch(ends_[r], k);
  }

  NN2CODE_INLINE void advance(int blocks) {
    panels_[0] += blocks * Kind::kSteps * kStepBytes;
    if (Vectors > Kind::kAcross) panels_[1] += blocks * Kind::kSteps * kStepBytes;
  }

  template <int Block, bool GoesOn, class Sum>
  NN2CODE_INLINE void multiply(Sum (&sums)[Rows][Vectors], const void* const (&next)[Rows], intptr_t k) {
    each<kLoads>([&](auto number) NN2CODE_INLINE_LAMBDA {
      constexpr int kNumber = number;
      constexpr bool kIsLast = kNumber == kLoads - 1;
      NN2CODE_UNROLL
      for (int r = 0; r < Rows; ++r) {
        // Every other load comes a place later, so that each is the first of two instructions that start together.
        if (r == (Rows > 1 && kNumber % 2 == 0) && (GoesOn || !kIsLast))
          fetch_weights<Block * kLoads + kNumber + 1, !GoesOn && !kNumber>();
        Kind::template add<kNumber / Vectors>(sums[r][kNumber % Vectors].v, weights_[kNumber % 2], rows_[r]);
        if (GoesOn && kIsLast) fetch_over(rows_[r], next[r], k);
      }
    });
  }
};

}  // namespace NN2CODE_NAMESPACE::arm
#endif
