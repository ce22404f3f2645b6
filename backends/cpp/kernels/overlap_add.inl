void add_lines(const float* x, int64_t x_pitch, int64_t lines, int64_t count, float* y, int64_t y_pitch,
               int64_t stride) {
  for (int64_t line = 0; line < lines; ++line) {
    const float* from = x + line * x_pitch;
    float* to = y + line * y_pitch;
    if (stride == 1) {
      each_vector(count, [&](int64_t i, auto lanes) NN2CODE_INLINE_LAMBDA {
        store(to + i, load(to + i, lanes) + load(from + i, lanes), lanes);
      });
    } else {
      for (int64_t i = 0; i < count; ++i) to[i * stride] += from[i];
    }
  }
}
