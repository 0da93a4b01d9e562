#pragma once

#include <memory>

#include "core/threads.h"
#include "engines/texture/host/kernels.h"

namespace torch_accel::texture::host {

// Output channels whose weights lie together, as [input][window row][window column][vectors].
struct Panel {
  Range channels;
  int64_t vectors;
  int64_t first_input;  // The channel that its inputs start at.
  int64_t first_weight;
};

// How a conv's weights are packed. That does not depend on the image, so one pack serves all sizes
// and both algorithms.
std::vector<Panel> panels_of(const ConvProblem& problem, const Machine& machine);

// The most channels that one of them has.
inline int64_t widest_of(std::span<const Panel> panels) {
  return std::ranges::max(panels, {}, [](const Panel& panel) { return panel.channels.size(); })
      .channels.size();
}

// Whatever its weights and the size of its image.
bool suits_winograd(const ConvProblem& problem);

struct Filter {
  // One that is not kept lives for a single run.
  Filter(const float* source, const Conv& conv, const Machine& machine, core::Threads& threads,
         bool is_kept);

  std::shared_ptr<float[]> weights;
  // For Winograd's method, which must know how far each input can move an output. The first row is
  // for the output that it moves most. The second is the same, unless some output all but ignores
  // it. Empty for a filter whose results people expect to be exact, or that the method would let
  // see through its zeros.
  std::vector<float> gains;
};

}  // namespace torch_accel::texture::host
