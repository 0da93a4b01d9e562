#pragma once

#include "engines/texture/emitter.h"

namespace torch_accel::texture {

// The nodes as a program that writes `outputs`. Throws graph::Unplannable, with a reason in a
// user's words, for a node that no kernel computes.
Program lower(const graph::Graph& graph, std::span<const graph::Node> nodes,
              std::span<const graph::ValueId> outputs, bool reads_in_place);

// Its parts, each in the file of its name.
void lower_layer(Emitter& out, const graph::Node& node);
void lower_assemble(Emitter& out, const graph::Step& step);
void lower_elementwise(Emitter& out, const graph::Node& node);
void lower_normalization(Emitter& out, const graph::Step& step);

// The steps of a node from `first` on. `read` gives the view of a second operand.
Epilogue lower_epilogue(const graph::Graph& graph, const graph::Node& node, size_t first,
                        const std::function<View(graph::ValueId)>& read);
// Whether a step has a term for each position along axis 1, which must then be the channels.
bool has_channel_terms(const graph::Node& node);
// The value as it is read for a result of this shape.
Emitter::Source broadcast(const Emitter& out, graph::ValueId id, const graph::Shape& shape);
Axes roles_of(const graph::Value& value);

// Weights are packed on the host before the partition starts, so it may not compute them.
void require_weight(const graph::Graph& graph, graph::ValueId id);
void require_small_window(const graph::Window& window, const Axes& output);
arguments::Slide slide_of(const graph::Window& window, size_t axis);

}  // namespace torch_accel::texture
