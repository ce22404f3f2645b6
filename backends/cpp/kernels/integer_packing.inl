// Packs the weights that only arrive at run time.

// One vector of columns that lie side by side. Gives how many of the steps it has done, and their `sums`.
NN2CODE_INLINE int64_t pack_vector(const uint8_t* from, int64_t stride, int64_t depth, int flip, int8_t* to,
                                   int32_t* sums) {
  Ints total = ints(0);
  for (int64_t k = 0; k + 4 <= depth; k += 4, to += 64) {
    Ints word = ints(0);
    NN2CODE_UNROLL
    for (int i = 0; i < 4; ++i) {
      const Ints raised = (load(from + (k + i) * stride) + ints(flip ^ 128)) & ints(255);  // 128 above the weight
      word = word + (raised << ints(8 * i)), total = total + raised;
    }
    int32_t words[kLanes];
    store(words, word);
    store(to, load_bytes(words) ^ bytes(128));
  }
  store(sums, total - ints(static_cast<int32_t>(depth / 4 * 4 * 128)));
  return depth / 4;
}

void pack_weights(const IntegerProduct& p, const uint8_t* matrix, const LooseWeights& loose, int64_t batch,
                  int8_t* to) {
  const int64_t depth = p.depth, depth_steps = p.depth_steps(), padded = p.padded_columns(),
                stride = loose.depth_stride;
  const int flip = loose.zeros.dtype == uint8 ? 128 : 0;
  const bool has_many_zeros = loose.zeros.size() > 1;
  for (int64_t first = 0; first < padded; first += kLanes) {
    int8_t* vector = to + first / 16 * depth_steps * 64 + first % 16 * 4;
    int32_t sums[kLanes] = {};
    const bool is_whole = loose.column_stride == 1 && first + kLanes <= p.columns;
    const int64_t done = is_whole ? 4 * pack_vector(matrix + first, stride, depth, flip, vector, sums) : 0;
    for (int lane = 0; lane < kLanes; ++lane) {
      const int64_t real = least(first + lane, p.columns - 1);
      const int8_t zero = static_cast<int8_t>(
          loose.zeros.as<uint8_t>()[has_many_zeros ? batch * loose.zeros_a_batch + real : 0] ^ flip);
      const uint8_t* from = matrix + real * loose.column_stride;
      int32_t sum = sums[lane] - static_cast<int32_t>(done) * zero;
      for (int64_t k = done; k < 4 * depth_steps; ++k) {
        const int8_t weight = k < depth ? static_cast<int8_t>(from[k * stride] ^ flip) : zero;
        vector[(k >> 2) * 64 + 4 * lane + (k & 3)] = weight;
        sum += weight - zero;
      }
      std::memcpy(to + (padded * depth_steps + first + lane) * 4, &sum, sizeof sum);
      to[padded * (depth_steps + 1) * 4 + first + lane] = zero;
    }
  }
}
