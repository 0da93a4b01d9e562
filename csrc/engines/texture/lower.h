#pragma once

#include "engines/texture/emitter.h"

namespace torch_accel::texture {

// The nodes as a program that writes `outputs`. Throws graph::Unplannable, with a reason in a
// user's words, for a node that no kernel computes.
Program lower(const graph::Graph& graph, std::span<const graph::Node> nodes,
              std::span<const graph::ValueId> outputs, bool on_accel);

// Its parts, each in the file of its name.
void lower_layer(Emitter& out, const graph::Node& node);
void lower_assemble(Emitter& out, const graph::Step& step);

// The steps of a node from `first` on, for a result in these roles.
Epilogue lower_epilogue(Emitter& out, const graph::Node& node, size_t first, const Axes& roles,
                        Emitter::Reader reader);

// Weights are packed on the host before the partition starts, so it may not compute them.
void require_weight(const graph::Graph& graph, graph::ValueId id);
void require_small_window(const graph::Window& window, const Axes& output);
arguments::Slide slide_of(const graph::Window& window, size_t axis);

}  // namespace torch_accel::texture
