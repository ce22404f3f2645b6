// One pixel in a vector of WebAssembly. portable_pixels.inl says what each operation means.

namespace images {

constexpr int kPixels = 1;

struct Pixels {
  v128_t v;
};

NN2CODE_INLINE Pixels splat(float x) { return {wasm_f32x4_splat(x)}; }
NN2CODE_INLINE Pixels splat(float x, float) { return splat(x); }
NN2CODE_INLINE Pixels load(const float* p, const float*) { return {wasm_v128_load(p)}; }
NN2CODE_INLINE Pixels widen(uint32_t bytes, uint32_t) {
  return {wasm_f32x4_convert_i32x4(wasm_u32x4_extend_low_u16x8(wasm_u16x8_extend_low_u8x16(wasm_u32x4_splat(bytes))))};
}
NN2CODE_INLINE void store(float* p, float*, Pixels x) { wasm_v128_store(p, x.v); }
NN2CODE_INLINE Pixels times(Pixels a, Pixels b) { return {wasm_f32x4_mul(a.v, b.v)}; }
NN2CODE_INLINE Pixels fma(Pixels a, Pixels b, Pixels c) { return {wasm_f32x4_add(times(a, b).v, c.v)}; }
NN2CODE_INLINE Pixels clamp(Pixels x, Pixels low, Pixels high) {
  return {wasm_f32x4_pmin(wasm_f32x4_pmax(x.v, low.v), high.v)};
}
template <int kLane>
NN2CODE_INLINE Pixels spread(Pixels x) {
  return {wasm_i32x4_shuffle(x.v, x.v, kLane, kLane, kLane, kLane)};
}

}  // namespace images
