#include "texture/weights.h"

#include <algorithm>
#include <cmath>

#include "core/arithmetic.h"
#include "texture/scope.h"

namespace torch_accel::texture {

std::vector<float> pack_filter(const float* filter, const graph::Shape& shape,
                               int64_t block_channels, int64_t chunk) {
  const int64_t outputs = shape[0];
  const int64_t inputs = shape[1];
  const int64_t taps = shape[2] * shape[3];
  std::vector<float> packed(core::round_up(outputs, block_channels) * inputs * taps);
  float* to = packed.data();
  for (int64_t first_output = 0; first_output < outputs; first_output += block_channels) {
    const int64_t lanes = std::min(block_channels, outputs - first_output);
    for (int64_t first_input = 0; first_input < inputs; first_input += chunk) {
      const int64_t end = std::min(first_input + chunk, inputs);
      for (int64_t tap = 0; tap < taps; ++tap) {
        for (int64_t input = first_input; input < end; ++input, to += block_channels) {
          const float* from = filter + (first_output * inputs + input) * taps + tap;
          for (int64_t lane = 0; lane < lanes; ++lane) to[lane] = from[lane * inputs * taps];
        }
      }
    }
  }
  return packed;
}

std::vector<float> fold_affine(const ChannelTerms& terms, int64_t channels) {
  std::vector<float> packed(2 * core::round_up(channels, kTexelLanes));
  for (int64_t channel = 0; channel < channels; ++channel) {
    const auto term = [channel](const float* values, double absent) {
      return values == nullptr ? absent : values[channel];
    };
    double scale = term(terms.norm_weight, 1);
    if (terms.variance != nullptr) scale /= std::sqrt(terms.variance[channel] + terms.epsilon);
    const double shift =
        (term(terms.bias, 0) - term(terms.mean, 0)) * scale + term(terms.norm_bias, 0);
    const int64_t lane = channel % kTexelLanes;
    const int64_t index = 2 * (channel - lane) + lane;
    packed[index] = static_cast<float>(scale);
    packed[index + kTexelLanes] = static_cast<float>(shift);
  }
  return packed;
}

}  // namespace torch_accel::texture
