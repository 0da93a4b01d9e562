#pragma once

#include <ATen/core/Tensor.h>

#include "graph/pins.h"

// A module is pinned by way of its weights: scripting, tracing, export and torch.compile all keep
// those, and instances that share a graph do not share them.

namespace torch_accel::runtime {

// The pin lasts as long as the tensor or its memory. An empty one takes it off.
void pin_weight(const at::TensorBase& weight, std::optional<graph::Pin> pin);
// Of the weight, or of the one that it is a view of.
std::optional<graph::Pin> pin_of(const at::TensorBase& tensor);

// For this thread's ops that have no pin of their own. Returns the one before.
std::optional<core::EngineKind> set_default_pin(std::optional<core::EngineKind> engine);
std::optional<core::EngineKind> default_pin();

class ScopedDefaultPin {
 public:
  explicit ScopedDefaultPin(std::optional<core::EngineKind> engine)
      : outer_(set_default_pin(engine)) {}
  ~ScopedDefaultPin() { set_default_pin(outer_); }
  ScopedDefaultPin(const ScopedDefaultPin&) = delete;
  ScopedDefaultPin& operator=(const ScopedDefaultPin&) = delete;

 private:
  std::optional<core::EngineKind> outer_;
};

// What the user has pinned in one call.
struct Pins {
  std::vector<std::optional<graph::Pin>> inputs;  // May be empty if there are none.
  std::optional<core::EngineKind> by_default;

  // For a call that is one layer.
  [[nodiscard]] std::optional<core::EngineKind> of_layer() const;
};

// None in a backward pass, which uses a weight in other ways than the layer that was pinned.
Pins pins_of(std::span<const at::Tensor> tensors);

}  // namespace torch_accel::runtime
