template <int Vectors, class Lanes>
NN2CODE_INLINE void spread_pixel(const ReachedLine& from, Reach across, const Epilogue& e, int64_t pixel,
                                 int64_t channel, float* out, Lanes lanes) {
  Vec sums[Vectors];
  NN2CODE_UNROLL
  for (int v = 0; v < Vectors; ++v) sums[v] = e.biases ? load(e.biases + channel + v * kLanes) : zero();
  for (int64_t i = 0; i < from.planes; ++i) {
    int64_t input = across.pixel * from.pitch + channel + i * from.steps[0].input;
    int64_t weights = across.tap * from.channels + channel + i * from.steps[0].weights;
    for (int64_t j = 0; j < from.lines; ++j, input += from.steps[1].input, weights += from.steps[1].weights) {
      for (int64_t k = 0; k < across.count; ++k) {
        const float *x = from.input + (input + k * from.steps[2].input),
                    *w = from.weights + (weights + k * from.steps[2].weights);
        NN2CODE_UNROLL
        for (int v = 0; v < Vectors; ++v) sums[v] = fma(load(x + v * kLanes, lanes), load(w + v * kLanes), sums[v]);
      }
    }
  }
  NN2CODE_UNROLL
  for (int v = 0; v < Vectors; ++v) {
    if (e.early) sums[v] = sums[v] + load(e.early + pixel * e.residual_pitch + channel + v * kLanes, lanes);
    store(out + channel + v * kLanes, clamp(sums[v], e.low, e.high), lanes);
  }
}

// One line of the result, with the first three steps of the epilogue.
void spread_line(ReachedLine from, const Reach* across, Epilogue e, Stored y) {
  for (int64_t i = 0; i < y.pixels; ++i) {
    float* out = y.data + i * y.stride;
    const int64_t pixel = y.first_pixel + i;
    int64_t c = 0;
    for (; c + 4 * kLanes <= y.channels; c += 4 * kLanes)
      spread_pixel<4>(from, across[i], e, pixel, c, out, AllLanes());
    for (; c + 2 * kLanes <= y.channels; c += 2 * kLanes)
      spread_pixel<2>(from, across[i], e, pixel, c, out, AllLanes());
    for (; c < y.channels; c += kLanes)
      spread_pixel<1>(from, across[i], e, pixel, c, out, static_cast<int>(least(y.channels - c, kLanes)));
  }
}
