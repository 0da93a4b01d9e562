#pragma once

#include <vector>

#include "graph/ir.h"

namespace torch_accel::texture {

// A row-major [O, I, KH, KW] filter in the order that conv.cl reads it, with zeros to fill the
// last block of output channels.
std::vector<float> pack_filter(const float* filter, const graph::Shape& shape,
                               int64_t block_channels, int64_t chunk);

// A conv's bias and the BatchNorm after it. Any of the pointers may be null; `mean` and
// `variance` come together.
struct ChannelTerms {
  const float* bias = nullptr;
  const float* norm_weight = nullptr;
  const float* norm_bias = nullptr;
  const float* mean = nullptr;
  const float* variance = nullptr;
  double epsilon = 0;
};

// The terms as one scale and shift per channel: a texel of scales, then one of shifts, per slice.
std::vector<float> fold_affine(const ChannelTerms& terms, int64_t channels);

}  // namespace torch_accel::texture
