#pragma once

#include <string>

#include "graph/work.h"

namespace torch_accel::aten {

inline constexpr const char* kGradientsAreNeeded =
    "gradients are needed; call under torch.no_grad()";
inline constexpr const char* kDispatchIsUnusual = "autocast, tracing or a dispatch mode is on";

// Why the engines have left a call to ATen.
struct Refusal {
  std::string reason;
  bool is_pinned = false;  // To ATen, so that it is no fallback.
  graph::Work work{};
};

// The recorders and the threads in a pinned region, plus one while any weight is pinned.
inline std::atomic<int> watchers{0};

// Whether someone wants a say in each op, or a reason for it: a pin, the log, `explain` or the
// `fallback` option. No call may then be declined without a look. Nearly free.
inline bool is_watched() {
  const core::Settings settings = core::settings();
  return settings.log != core::LogLevel::kWarning || settings.fallback != core::Fallback::kAllow ||
         watchers.load(std::memory_order_relaxed) > 0;
}

// For this thread's next `report_fallback`.
void note_refusal(Refusal refusal);
void forget_refusal();

// Before an op runs on ATen: warns or throws, if the `fallback` option says so.
void report_fallback(std::string_view op);
void report_fallback(std::string_view op, const std::string& reason);

// On accel tensors, the opencl engine may still take an op that the others have left. So it is
// reported only if it, or a part of it, then reaches the host.
void defer_fallback(std::string_view op);
void defer_fallback(std::string_view op, const std::string& reason);
void report_deferred_fallback();

// Why the opencl engine has left the op that is about to run on the host.
void note_native_objection(std::string_view objection);
void forget_native_objection();
// A reason for ATen with such an objection, which may be empty.
std::string with_native_objection(const std::string& reason, const std::string& objection);

}  // namespace torch_accel::aten
