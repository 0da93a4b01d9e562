#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include "aten/fallback.h"
#include "aten/guarded_call.h"
#include "aten/stock_scope.h"
#include "core/counters.h"
#include "trace/op_table.h"

namespace torch_accel::aten {

// An eager op that engines can take, as a graph of one step.
class EagerOp {
 public:
  using Trace = decltype(GuardedCall::Source::trace);

  // Without `trace`, the op's row in the table does it.
  EagerOp(const std::string& name, const std::string& overload, GuardedCall::Kind kind,
          graph::Op anchor, Trace trace = nullptr)
      : handle(c10::Dispatcher::singleton().findSchemaOrThrow(("aten::" + name).c_str(),
                                                              overload.c_str())),
        call({c10::toString(handle.operator_name()),
              kind,
              {anchor},
              trace ? std::move(trace) : Trace(trace::find_op(name, overload).value())}) {}

  [[nodiscard]] bool is_worth_trying(const at::Tensor& input) const {
    return !StockScope::active() && call.may_use_engines(!input.is_cpu());
  }

  // These ops are frequent and can be tiny, so even a look at the plans would show. This spares it
  // the calls that `auto` is sure to decline, unless the log has to say why.
  static bool is_promising(int64_t rows, int64_t auto_limit) {
    const core::Settings settings = core::settings();
    return rows <= auto_limit || settings.placement == core::Placement::kAlways ||
           settings.log != core::LogLevel::kWarning;
  }

  // The fallback counts those on accel tensors.
  static void count_as_stock(const at::Tensor& input) {
    if (core::settings().cpu_tensors && input.is_cpu() && !StockScope::active()) {
      core::count(core::Counter::kAtenOps);
    }
  }

  [[nodiscard]] Values on_host(Values stack) const {
    run_on_host(handle, &stack);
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
