#include "engines/texture/terms.h"

#include <bit>
#include <cmath>

namespace torch_accel::texture {

int64_t term_pitch(int64_t channels) {
  constexpr int64_t kWidestVector = 16;
  return core::round_up(channels, 2 * kWidestVector) + kWidestVector;
}

std::vector<float> pack_terms(const ChannelTerms& terms, int64_t channels,
                              const graph::Graph& graph, graph::Frame* frame) {
  using enum ChannelTerms::Term;
  std::array<std::span<const float>, kCount> floats;
  for (size_t i = 0; i < floats.size(); ++i) {
    const graph::ValueId id = terms.values[i];
    if (id != graph::kAbsent)
      floats[i] = {frame->read_floats(id), static_cast<size_t>(graph[id].elements())};
  }
  const int64_t pitch = term_pitch(channels);
  std::vector<float> packed(3 * pitch);
  for (int64_t channel = 0; channel < channels; ++channel) {
    const auto term = [&](ChannelTerms::Term which, double absent) -> double {
      return floats[which].empty() ? absent
                                   : floats[which][floats[which].size() == 1 ? 0 : channel];
    };
    const double scale = term(kNormWeight, 1) / std::sqrt(term(kVariance, 1) + terms.epsilon);
    packed[channel] = static_cast<float>(scale);
    packed[pitch + channel] =
        static_cast<float>((term(kBias, 0) - term(kMean, 0)) * scale + term(kNormBias, 0));
    packed[2 * pitch + channel] = static_cast<float>(term(kSlopes, 0));
  }
  return packed;
}

TermRecipe::TermRecipe(const ChannelTerms& terms, int64_t channels, const void* home)
    : key{reinterpret_cast<intptr_t>(home), channels, std::bit_cast<int64_t>(terms.epsilon)} {
  for (const graph::ValueId id : terms.values) {
    key.push_back(static_cast<int64_t>(id != graph::kAbsent));
    if (id != graph::kAbsent) sources.push_back(id);
  }
}

}  // namespace torch_accel::texture
