#include "core/error.h"
#include "core/log.h"
#include "core/text.h"
#include "graph/pins.h"
#include "policy/policy.h"

namespace torch_accel::policy {
namespace {

// Whether it is large enough to be worth opening a device, or moving data, for.
bool is_heavy(const Work& work) {
  return work[kBytes] >= 1 << 20 || work[kMultiplyAdds] >= kLongCall;
}

// With the copies that it needs on either side.
bool is_faster_on_device(const Work& work, LoneOp::Residence residence, const Rates& device,
                         const Rates& aten) {
  // What is copied to the device stays valid there, and the result can feed the next op.
  constexpr double kUsesOfAnUpload = 8;
  Work on_device = work;
  on_device[kBytesMoved] = residence.bytes_only_on_host / kUsesOfAnUpload;
  Work fetch;
  fetch[kRuns] = residence.bytes_only_on_device > 0 ? 1 : 0;
  fetch[kBytesMoved] = residence.bytes_only_on_device;
  Work stock = work;
  stock[kLaunches] = 1;
  return device.seconds(on_device) < aten.seconds(stock) + device.seconds(fetch);
}

Verdict by_cost(const LoneOp& op, const Machine& machine) {
  const Work work = op.work();
  const LoneOp::Residence residence = op.residence();
  if (!is_heavy(work) && residence.bytes_only_on_device == 0) {
    return {false, "the op is small, and the host has its operands"};
  }
  // Timings differ from run to run.
  if (op.must_be_deterministic()) return {true, "it is expected to be faster"};
  try {
    return is_faster_on_device(work, residence, op.device_rates(), machine.aten_rates())
               ? Verdict{true, "it is estimated to be faster than aten"}
               : Verdict{false, "it is estimated to be slower"};
  } catch (const std::runtime_error& error) {
    const auto* ours = dynamic_cast<const core::Error*>(&error);
    core::warn_once("ops run on aten instead of opencl: " +
                    (ours != nullptr ? ours->problem() : error.what()));
    return {false, "its kernels fail on this device"};
  }
}

}  // namespace

Verdict place(const LoneOp& op, const core::Settings& settings, const Machine& machine) {
  if (!settings.enabled(core::EngineKind::kOpencl)) return {false, kSwitchedOff};
  const bool is_pinned = op.is_pinned_to_device();
  const bool is_asked_for = is_pinned || settings.placement == core::Placement::kAlways;
  if (!is_asked_for && !op.device_is_open() && !is_heavy(op.work())) {
    return {false, "the op is too small to open OpenCL for"};
  }
  if (const std::string* failure = op.open_device()) return {false, *failure};
  if (is_asked_for) return {true, is_pinned ? kPinned : kAlways};
  // ATen has better kernels for those cores.
  if (op.device_is_the_host()) return {false, "its device is the CPU that aten has"};
  return by_cost(op, machine);
}

}  // namespace torch_accel::policy
