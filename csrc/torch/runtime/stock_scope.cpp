#include "torch/runtime/stock_scope.h"

#include "core/text.h"
#include "torch/runtime/dry_run.h"
#include "torch/runtime/pins.h"

namespace torch_accel::runtime {

std::string Fallback::full_reason(const std::string& not_on_opencl) const {
  if (not_on_opencl.empty()) return reason.empty() ? "no engine runs this op on its own" : reason;
  return core::concat(reason, reason.empty() ? "" : "; ", "not on opencl because ", not_on_opencl);
}

void Fallback::report(const std::string& not_on_opencl) const {
  const core::Fallback choice = core::settings().fallback;
  if (choice == core::Fallback::kAllow || DryRun::current() != nullptr) return;
  const std::string text = core::concat(op, " falls back to aten: ", full_reason(not_on_opencl));
  if (choice == core::Fallback::kError) {
    throw core::Error(text.c_str(),
                      ". Run it under torch_accel.placement('aten'), or set fallback='allow'.");
  }
  TORCH_WARN("torch_accel: ", text);
}

void StockScope::report_pending(const std::string& not_on_opencl) {
  StockScope* scope = innermost;
  while (scope != nullptr && !scope->pending_) scope = scope->outer_;
  if (scope == nullptr) return;
  const Fallback fallback = *std::exchange(scope->pending_, std::nullopt);
  if (default_pin() != core::EngineKind::kAten) fallback.report(not_on_opencl);
}

}  // namespace torch_accel::runtime
