#pragma once

#include <optional>

#include "graph/frame.h"

namespace torch_accel::engines {

// Appends what says which elements of its storage a weight is.
void append_view(core::Key& key, graph::Frame& frame, const graph::Graph& graph, graph::ValueId id);

// The hash of a weight's elements, with all writes before `moment`. A large weight is hashed again
// only where nothing proves it unchanged. If no such proof can be had, that is every time, and
// without `may_compare` the result is then nothing.
std::optional<uint64_t> digest_of(graph::Frame& frame, const graph::Graph& graph, graph::ValueId id,
                                  int64_t moment, bool may_compare);

}  // namespace torch_accel::engines
