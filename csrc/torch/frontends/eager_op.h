#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include "torch/device/fallback.h"
#include "torch/runtime/guarded_call.h"
#include "torch/runtime/stock_scope.h"
#include "core/counters.h"
#include "torch/trace/op_table.h"

namespace torch_accel::aten {

// An eager op that engines can take, as a graph of one step.
class EagerOp {
 public:
  using Trace = decltype(Source::trace);

  // Without `trace`, the op's row in the table does it.
  EagerOp(const std::string& name, const std::string& overload, Source::Kind kind, graph::Op anchor,
          Trace trace = nullptr)
      : handle(c10::Dispatcher::singleton().findSchemaOrThrow(("aten::" + name).c_str(),
                                                              overload.c_str())),
        call({name == "_convolution" ? "convolution" : name,
              kind,
              {anchor},
              trace ? std::move(trace) : Trace(trace::find_op(name, overload).value())}) {}

  [[nodiscard]] bool is_worth_trying(const at::Tensor& input) const {
    return !StockScope::active() && call.may_use_engines(!input.is_cpu());
  }

  // These ops are frequent and can be tiny, so even a look at the plans would show. Under `auto` a
  // call gets one if a fixed rule may give it to an engine, or if it is long enough to measure.
  static bool is_worth_measuring(double multiply_adds) { return multiply_adds >= 1 << 23; }
  static bool needs_a_look() {
    return core::settings().takes_all(core::EngineKind::kPim) || is_watched();
  }

  // Before the stock op runs, in a StockScope.
  void note_stock(const at::Tensor& input) const {
    if (StockScope::active()) return;
    // The fallback counts those on accel tensors.
    const bool counts = core::settings().cpu_tensors && input.is_cpu();
    if (is_watched() && input.is_privateuseone()) {
      defer_fallback(call.name());
    } else if (is_watched()) {
      counts ? report_fallback(call.name()) : forget_refusal();
    }
    if (counts) core::count(core::Counter::kAtenOps);
  }

  [[nodiscard]] Values alone(Values stack) const {
    run_alone(handle, &stack);
    return stack;
  }

  const c10::OperatorHandle handle;
  const GuardedCall call;
};

// Registering over an existing kernel is what we mean, but PyTorch warns about it.
class QuietOverrides final : public c10::WarningHandler {
 public:
  void process(const c10::Warning& /*warning*/) override {}

 private:
  c10::WarningUtils::WarningHandlerGuard guard_{this};
};

}  // namespace torch_accel::aten
