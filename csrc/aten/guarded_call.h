#pragma once

#include <optional>

#include "aten/tracer.h"
#include "core/lru_cache.h"
#include "graph/engine.h"

namespace torch_accel::aten {

// A piece of a program that runs on the engines where it can: one eager op, or a TorchScript
// region. It is traced and planned once per combination of shapes, scalars and settings.
class GuardedCall {
 public:
  struct Source {
    std::string name;                // For the log.
    std::vector<graph::Op> anchors;  // The anchor ops that it may hold.
    // Runs the piece on placeholders. Any exception leaves the call to stock PyTorch.
    std::function<Values(Tracer&, Values arguments)> trace;
    size_t most_plans = 0;
    // Whether autograd has already recorded the call, so that the engines need not care.
    bool below_autograd = false;
    bool is_fusion_group = false;
  };

  explicit GuardedCall(Source source);

  // A nearly free test for whether `run` is worth calling, given where the data is.
  [[nodiscard]] bool may_use_engines(bool on_accel) const;

  // The results, or nothing if the caller should run the stock ops.
  [[nodiscard]] std::optional<Values> run(c10::ArrayRef<c10::IValue> arguments) const;

 private:
  struct Specialization;

  [[nodiscard]] std::shared_ptr<const Specialization> specialize(
      c10::ArrayRef<c10::IValue> arguments, c10::Device device, const graph::Context& context,
      bool needs_gradients) const;

  Source source_;
  std::vector<const graph::Engine*> candidates_;  // The engines that implement an anchor.
  mutable core::LruCache<const Specialization> specializations_;
};

}  // namespace torch_accel::aten
