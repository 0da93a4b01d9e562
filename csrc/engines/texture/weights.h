#pragma once

#include "engines/texture/conv_choice.h"

namespace torch_accel::texture {

// How a kernel wants its filter: [run][block][chunk][tap][input of the chunk][output of the block].
struct FilterFormat {
  int64_t runs;  // Of output channels. Each is padded with zeros to whole blocks.
  int64_t block;
  int64_t inputs;  // Of a group, with padding.
  int64_t chunk;

  [[nodiscard]] int64_t elements(const ConvProblem& problem) const;
};

FilterFormat filter_format(const ConvProblem& problem, const ConvChoice& choice,
                           const Variant& variant);

// In any of the formats that the problem may get.
int64_t most_packed_elements(const ConvProblem& problem, const Variant& variant);

std::vector<float> pack_filter(const float* weights, const Conv& conv, const FilterFormat& format);

}  // namespace torch_accel::texture
