#include "aten/refusal.h"

#include <c10/util/Exception.h>

#include "aten/pins.h"
#include "aten/recorder.h"

namespace torch_accel::aten {
namespace {

thread_local std::optional<Refusal> latest;

}  // namespace

void note_refusal(Refusal refusal) {
  if (Recorder* recorder = Recorder::current()) recorder->note_refusal(refusal);
  latest = std::move(refusal);
}

void forget_refusal() { latest.reset(); }

void report_fallback(std::string_view op) {
  const std::optional<Refusal> refusal = std::exchange(latest, std::nullopt);
  if (refusal ? refusal->is_pinned : region_pin() == core::EngineKind::kAten) return;
  report_fallback(op, refusal ? refusal->reason : "no engine runs this op on its own");
}

void report_fallback(std::string_view op, const std::string& reason) {
  const core::Fallback choice = core::settings().fallback;
  if (choice == core::Fallback::kAllow || Rehearsal::current() != nullptr) return;
  const std::string text = core::concat(op, " falls back to aten: ", reason);
  if (choice == core::Fallback::kError) {
    throw core::Error(text.c_str(),
                      ". Run it under torch_accel.placement('aten'), or set fallback='allow'.");
  }
  TORCH_WARN("torch_accel: ", text);
}

}  // namespace torch_accel::aten
