// Turns steps into the bytes of a result.

constexpr int kBytes = 4 * kLanes;

// Works on signed bytes; unsigned ones are 128 lower until their top bit is flipped.
struct Narrowing {
  Pairs zero;
  Bytes low, high, flip;
  Bytes range, origin;  // for `narrow_positive`
};

NN2CODE_INLINE Narrowing prepare_narrowing(Bounds bounds, bool is_signed) {
  const int offset = is_signed ? 0 : 128;
  const Ints zero = ints(bounds.zero - offset);
  return {pair_up(zero, zero), bytes(bounds.low - offset),       bytes(bounds.high - offset),
          bytes(offset),       bytes(bounds.high - bounds.zero), bytes(bounds.zero)};
}

NN2CODE_INLINE Bytes to_bytes(const Ints (&steps)[4], const Narrowing& n) {
  return smaller(larger(narrow(steps, n.zero), n.low), n.high) ^ n.flip;
}

// `nearest` for a result that will be narrowed, and so need only be as far out where it is beyond a byte.
NN2CODE_INLINE Ints nearest_step(Vec x) {
  if (kIsa != Isa::simd128) return nearest(x);
  return bits_of(at_least(x, splat(-1024)) + splat(0x1.8p23f)) - bits_of(splat(0x1.8p23f));
}

// `count` is below `kBytes`.
template <class Vector>
NN2CODE_INLINE void store_first(uint8_t* p, Vector x, int count) {
  if constexpr (kLanes == 16) {
    store_part<1, 0>(p, x, count);
  } else if (count < kBytes / 2) {
    store_part<2, 0>(p, x, count);
  } else {
    store_part<2, 0>(p, x), store_part<2, 1>(p + kBytes / 2, x, count - kBytes / 2);
  }
}
