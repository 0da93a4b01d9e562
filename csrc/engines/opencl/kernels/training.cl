// Dropout's mask, and the optimisers' steps.

// Philox4x32-10 (Salmon et al., 2011). It has no state, so the mask does not depend on the grid.
INLINE uint4 philox(uint counter, uint2 key) {
  uint4 words = (uint4)(counter, 0, 0, 0);
  for (int turn = 0; turn < 10; ++turn) {
    const ulong first = 0xD2511F53UL * words.x;
    const ulong second = 0xCD9E8D57UL * words.z;
    words = (uint4)((uint)(second >> 32) ^ words.y ^ key.x, (uint)second,
                    (uint)(first >> 32) ^ words.w ^ key.y, (uint)first);
    key += (uint2)(0x9E3779B9U, 0xBB67AE85U);
  }
  return words;
}

kernel void draw_mask(Target mask, struct Dropout d) {
  const int first = get_global_id(0) * d.span;
  for (int at = first; at < min(first + d.span, d.count); at += 4) {
    uint draws[4];
    vstore4(philox(at / 4, (uint2)(as_uint(d.key_low), as_uint(d.key_high))), 0, draws);
    for (int i = 0; i < min(4, d.count - at); ++i) mask[at + i] = draws[i] >= as_uint(d.threshold);
  }
}

#define NUMBER(data, i) read_one(data, u.operands[i], u.operands[i].offset)
#define GET(data, i) load(data, u.operands[i].type, u.operands[i].offset + at, 1, count)
#define PUT(data, i, value) \
  store(data, u.operands[i].type, u.operands[i].offset + at, 1, count, value)
#define HAS(i) (u.operands[i].type != kConstant)

// One step of SGD, or with `squares` of Adam. `found_inf` skips it, and `scale` is first taken out
// of the stored gradient.
kernel void update(Target weights, Target gradients, Target averages, Target squares,
                   Target largest_squares, Source steps, Source rate_data, Source scale,
                   Source found_inf, struct Update u) {
  if (NUMBER(found_inf, 8) == 1) return;
  const bool is_adam = HAS(3);
  const float rate = NUMBER(rate_data, 6);
  // 1 - beta^step, without losing the digits of a beta near 1.
  const float first_correction = -expm1(NUMBER(steps, 5) * u.log_first);
  const float second_correction = sqrt(-expm1(NUMBER(steps, 5) * u.log_second));

  const int first = get_global_id(0) * u.span;
  for (int at = first; at < min(first + u.span, u.count); at += LANES) {
    const int count = min(LANES, u.count - at);
    Vector weight = GET(weights, 0);
    Vector gradient = GET(gradients, 1);
    if (HAS(7)) {
      gradient /= NUMBER(scale, 7);
      PUT(gradients, 1, gradient);
    }
    if (u.maximizes) gradient = -gradient;
    if (is_adam && u.is_variant) {
      weight *= 1 - rate * u.decay;
    } else if (u.decay != 0) {
      gradient += weight * u.decay;
    }

    Vector change = gradient;
    if (HAS(2)) {
      if (!u.is_first) change = u.first * GET(averages, 2) + u.first_rest * gradient;
      PUT(averages, 2, change);
    }
    if (is_adam) {
      Vector square = u.second * GET(squares, 3) + u.second_rest * gradient * gradient;
      PUT(squares, 3, square);
      if (HAS(4)) {
        square = larger(square, GET(largest_squares, 4));
        PUT(largest_squares, 4, square);
      }
      change = change / first_correction / (sqrt(square) / second_correction + u.epsilon);
    } else if (u.is_variant) {
      change = gradient + u.first * change;
    }
    PUT(weights, 0, weight - rate * change);
  }
}
