// Tries the sums on both sides of every step, where an estimate is most likely to be wrong.
// SET is the name of an instruction set.
#include "nn2code/simd/vectors.h"

using namespace NN2CODE_NAMESPACE;
using namespace NN2CODE_NAMESPACE::SET;

// Gives how many estimates were sure and right, or -1 for any wrong result.
extern "C"
#ifdef __wasm__
    __attribute__((used, export_name("check")))
#endif
    int check() {
  int sure = 0;
  uint32_t random = 1;
  for (int trial = 0; trial < 3300; ++trial) {
    random = random * 1664525 + 1013904223;
    const Multiplier m = {trial % 7 ? static_cast<int32_t>(random >> 2 | 1 << 30) : 1 << 30, 2 - trial % 34};
    const Twice twice = prepare_twice(ints(m.q), ints(m.e));
    for (int step = -300; step < 300; ++step) {
      const double edge = std::ldexp((step + 0.5) / m.q, 31 - m.e);
      for (int beside = -2; beside <= 2; ++beside) {
        const auto x = static_cast<int32_t>(within(static_cast<int64_t>(edge) + beside, INT32_MIN, INT32_MAX));
        const int64_t want = scale_twice(x, m);
        Ints sureness = ints(-1);
        const int64_t guess = largest_lane(estimate<true>(ints(x), twice, sureness));
        if (largest_lane(scale<true>(ints(x), twice)) != want) return -1;
        if (is_sure(sureness) && within(guess, -256, 256) != within(want, -256, 256)) return -1;
        sure += is_sure(sureness);
      }
    }
  }
  return sure;
}

#ifndef __wasm__
int main() { return check() > 1000000 ? 0 : 1; }
#endif
