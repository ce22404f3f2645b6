// Calls `f(vector, pixel, channel, lanes)` for all that is stored, and stores what it gives.
template <class F>
NN2CODE_INLINE void update(const Stored& y, F f) {
  float* row = y.data;
  for (int64_t pixel = 0, pixels = y.pixels, stride = y.stride, count = y.channels; pixel < pixels;
       ++pixel, row += stride) {
    each_vector(count, [&](int64_t i, auto lanes)
                           NN2CODE_INLINE_LAMBDA { store(row + i, f(load(row + i, lanes), pixel, i, lanes), lanes); });
  }
}

// Calls `f(vector, first, second)`, with the values that two tables hold for each lane's channel. Vectors run on from
// one short pixel into the next: a load there would wait for the partial store before it.
template <class F>
NN2CODE_INLINE void update_by_channel(const Stored& y, const float* first, const float* second, F f) {
  constexpr int64_t kMostChannels = 8 * kLanes;
  const int64_t channels = y.channels;
  first += y.first_channel, second += y.first_channel;
  if (y.stride != channels || channels % kLanes == 0 || channels > kMostChannels || y.pixels < 4) {
    return update(y, [=](Vec x, int64_t, int64_t i, auto) { return f(x, load(first + i), load(second + i)); });
  }
  float tables[2][kMostChannels + kLanes];
  for (int64_t i = 0, channel = 0; i < channels + kLanes; ++i, channel = channel + 1 < channels ? channel + 1 : 0)
    tables[0][i] = first[channel], tables[1][i] = second[channel];
  float* data = y.data;
  int64_t channel = 0;
  each_vector(y.pixels * channels, [&, step = kLanes % channels](int64_t i, auto lanes) NN2CODE_INLINE_LAMBDA {
    store(data + i, f(load(data + i, lanes), load(tables[0] + channel), load(tables[1] + channel)), lanes);
    channel += channel + step < channels ? step : step - channels;
  });
}

template <Vec (*F)(Vec)>
void activate(const Stored& y) {
  const bool is_dense = y.stride == y.channels;
  for (int64_t pixel = 0; pixel < (is_dense ? 1 : y.pixels); ++pixel) {
    map_row<F>(y.data + pixel * y.stride, is_dense ? y.pixels * y.channels : y.channels, y.data + pixel * y.stride);
  }
}

void apply_tail(const Epilogue& e, const Stored& y) {
  switch (e.activation) {
    case Activation::none:
      break;
    case Activation::prelu:
      update_by_channel(y, e.slopes, e.slopes, [](Vec x, Vec slope, Vec) { return prelu(x, slope); });
      break;
    case Activation::sigmoid:
      activate<sigmoid>(y);
      break;
    case Activation::tanh:
      activate<tanh>(y);
      break;
    case Activation::hard_swish:
      activate<hard_swish>(y);
      break;
    case Activation::silu:
      activate<silu>(y);
      break;
    case Activation::gelu:
      activate<gelu>(y);
      break;
    case Activation::gelu_tanh:
      activate<gelu_tanh>(y);
      break;
  }
  if (e.scales)
    update_by_channel(y, e.scales, e.shifts, [](Vec x, Vec scale, Vec shift) { return fma(x, scale, shift); });
  if (e.late) {
    const float* other = e.late + y.first_pixel * e.residual_pitch + y.first_channel;
    const int64_t stride = y.pixel_step * e.residual_pitch;
    const bool is_dense = y.stride == y.channels && stride == y.channels;
    update(is_dense ? Stored{y.data, 0, 0, 0, 1, 0, y.pixels * y.channels} : y,
           [=](Vec x, int64_t pixel, int64_t i, auto lanes) { return x + load(other + pixel * stride + i, lanes); });
  }
}
