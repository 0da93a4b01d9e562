#pragma once

#include "engines/texture/program.h"
#include "graph/frame.h"

namespace torch_accel::texture {

// The floats between the rows of `pack_terms`, with room to read a block from the last slice on.
int64_t term_pitch(int64_t channels);

// A row each of scales, shifts and slopes. One slope stands for all. The frame may be null if all
// terms are absent.
std::vector<float> pack_terms(const ChannelTerms& terms, int64_t channels,
                              const graph::Graph& graph, graph::Frame* frame);

// What a pack of terms is made from, and all else that decides its contents.
struct TermRecipe {
  // `home` tells where the pack will be.
  TermRecipe(const ChannelTerms& terms, int64_t channels, const void* home);

  std::vector<graph::ValueId> sources;
  std::vector<int64_t> key;
};

}  // namespace torch_accel::texture
