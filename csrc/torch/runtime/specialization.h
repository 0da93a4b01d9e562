#pragma once

#include "torch/runtime/pins.h"
#include "torch/runtime/reasons.h"
#include "policy/autotuner.h"
#include "torch/trace/tracer.h"

namespace torch_accel::aten {

// A piece of a program that runs on the engines where it can.
struct Source {
  enum class Kind : uint8_t {
    kRecurrentModule,  // What it declines goes on to the op.
    kRecurrentOp,
    // Autograd has already recorded these two, so the engines need not care.
    kConvOp,
    kProductOp,
    kFusionGroup,
    kCompiledGroup,  // Asking for the back end by name is the switch for CPU tensors.
  };

  std::string name;
  Kind kind;
  std::vector<graph::Op> anchors;  // The anchor ops that it may hold.
  // Runs the piece on placeholders. Any std::exception leaves the call to stock PyTorch.
  std::function<trace::Values(trace::Tracer&, trace::Values arguments)> trace;

  [[nodiscard]] bool is_group() const { return kind >= Kind::kFusionGroup; }
};

struct Circumstances {
  c10::Device device;
  graph::Context context;
  const Pins& pins;
  bool needs_gradients;
  bool may_contest;
};

// How a source runs for one combination of shapes, scalars, pins and settings.
struct Specialization {
  graph::Context context;
  graph::Contest::Entrant plan;             // By the fixed rules. Null if the stock ops should run.
  Refusal refusal;                          // Why they should.
  trace::Trace trace;                       // Without its graph.
  std::unique_ptr<graph::Contest> contest;  // If there is one, it has the last word.
};

// Throws graph::UnmetPin.
std::shared_ptr<const Specialization> specialize(const Source& source, trace::Arguments arguments,
                                                 const Circumstances& given);

}  // namespace torch_accel::aten
