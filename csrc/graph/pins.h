#pragma once

#include <span>

#include "core/error.h"
#include "graph/ir.h"

namespace torch_accel::graph {

inline constexpr const char* kPinned = "it is pinned there";
inline constexpr const char* kNeedsAccel = "that takes only accel tensors";

// What `place` has said of a weight.
struct Pin {
  core::EngineKind engine;
  std::string owner;  // The weight's module, named from within the one that was placed.
};

class UnmetPin : public core::Error {
 public:
  UnmetPin(std::string_view op, std::string_view module, core::EngineKind engine,
           std::string_view cause);
};

// Pins each step that reads a pinned input, and the light steps around it that come from the placed
// module. The rest get `default_pin`.
void apply_pins(Graph& graph, std::span<const std::optional<Pin>> inputs,
                std::optional<core::EngineKind> default_pin);

}  // namespace torch_accel::graph
