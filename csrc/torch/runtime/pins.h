#pragma once

#include <ATen/core/Tensor.h>

#include "graph/pins.h"

// A module is pinned by way of its weights: scripting, tracing, export and torch.compile all keep
// those, and instances that share a graph do not share them.

namespace torch_accel::aten {

// The pin lasts as long as the tensor or its memory. An empty one takes it off.
void pin_weight(const at::TensorBase& weight, std::optional<graph::Pin> pin);
// Of the weight, or of the one that it is a view of.
std::optional<graph::Pin> pin_of(const at::TensorBase& tensor);

// For this thread's ops that have no pin of their own. Returns the one before.
std::optional<core::EngineKind> pin_region(std::optional<core::EngineKind> engine);
std::optional<core::EngineKind> region_pin();

class ScopedRegionPin {
 public:
  explicit ScopedRegionPin(std::optional<core::EngineKind> engine) : outer_(pin_region(engine)) {}
  ~ScopedRegionPin() { pin_region(outer_); }
  ScopedRegionPin(const ScopedRegionPin&) = delete;
  ScopedRegionPin& operator=(const ScopedRegionPin&) = delete;

 private:
  std::optional<core::EngineKind> outer_;
};

// What the user has pinned in one call.
struct Pins {
  std::vector<std::optional<graph::Pin>> inputs;  // May be empty if there are none.
  std::optional<core::EngineKind> region;

  // For a call that is one layer.
  [[nodiscard]] std::optional<core::EngineKind> of_layer() const;
};

// None in a backward pass, which uses a weight in other ways than the layer that was pinned.
Pins pins_of(std::span<const at::Tensor> tensors);

}  // namespace torch_accel::aten
