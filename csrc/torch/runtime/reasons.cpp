#include "torch/runtime/reasons.h"

#include <c10/util/Exception.h>

#include "torch/runtime/pins.h"
#include "torch/explain/recorder.h"

namespace torch_accel::aten {
namespace {

thread_local std::optional<Refusal> latest;
thread_local std::string native_objection;

struct Fallback {
  std::string op;
  std::string reason;
};
thread_local std::optional<Fallback> deferred;

// Nothing if the op is pinned to ATen.
std::optional<Fallback> take_latest(std::string_view op) {
  const std::optional<Refusal> refusal = std::exchange(latest, std::nullopt);
  if (refusal ? refusal->is_pinned : region_pin() == core::EngineKind::kAten) return std::nullopt;
  return Fallback{std::string(op), refusal ? refusal->reason : ""};
}

}  // namespace

void note_refusal(Refusal refusal) {
  if (Recorder* recorder = Recorder::current()) recorder->note_refusal(refusal);
  latest = std::move(refusal);
}

void forget_refusal() { latest.reset(); }

void report_fallback(std::string_view op) {
  if (const auto fallback = take_latest(op)) report_fallback(op, fallback->reason);
}

void defer_fallback(std::string_view op) { deferred = take_latest(op); }

void defer_fallback(std::string_view op, const std::string& reason) {
  deferred = {std::string(op), reason};
}

void report_deferred_fallback() {
  const std::optional<Fallback> fallback = std::exchange(deferred, std::nullopt);
  if (fallback && region_pin() != core::EngineKind::kAten) {
    report_fallback(fallback->op, fallback->reason);
  }
}

void note_native_objection(std::string_view objection) {
  native_objection = objection;
  if (Recorder* recorder = Recorder::current()) recorder->note_native_objection(native_objection);
}

void forget_native_objection() { native_objection.clear(); }

std::string with_native_objection(const std::string& reason, const std::string& objection) {
  if (objection.empty()) return reason.empty() ? "no engine runs this op on its own" : reason;
  return core::concat(reason, reason.empty() ? "" : "; ", "not on opencl because ", objection);
}

void report_fallback(std::string_view op, const std::string& reason) {
  const core::Fallback choice = core::settings().fallback;
  if (choice == core::Fallback::kAllow || Rehearsal::current() != nullptr) return;
  const std::string text = core::concat(
      op,
      " falls back to aten: ", with_native_objection(reason, std::exchange(native_objection, "")));
  if (choice == core::Fallback::kError) {
    throw core::Error(text.c_str(),
                      ". Run it under torch_accel.placement('aten'), or set fallback='allow'.");
  }
  TORCH_WARN("torch_accel: ", text);
}

}  // namespace torch_accel::aten
