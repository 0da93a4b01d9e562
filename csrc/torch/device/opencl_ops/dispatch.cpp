#include "torch/device/opencl_ops/dispatch.h"

#include <ATen/Context.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/core/DeviceGuard.h>
#include <c10/util/flat_hash_map.h>

#include "torch/device/allocator.h"
#include "torch/device/device.h"
#include "torch/runtime/engines.h"
#include "torch/device/opencl_ops/registry.h"
#include "torch/runtime/pins.h"
#include "torch/explain/profiler.h"
#include "torch/explain/recorder.h"
#include "core/log.h"
#include "core/memory_pool.h"
#include "opencl/devices.h"
#include "engines/opencl/costs.h"
#include "torch/trace/op_names.h"

namespace torch_accel::aten::native {
namespace {

using core::EngineKind;
using trace::Arguments;

struct Family {
  const char* title;
  std::vector<NativeOp> ops;
};

const std::vector<Family>& families() {
  static const auto* all = new std::vector<Family>{{"Elementwise", elementwise_ops()},
                                                   {"Copies, casts and joins", copy_ops()},
                                                   {"Reductions", reduction_ops()},
                                                   {"Softmax and norms", norm_ops()},
                                                   {"Products, convs and pools", layer_ops()},
                                                   {"Lookups", lookup_ops()},
                                                   {"Losses, dropout, optimisers", training_ops()}};
  return *all;
}

auto& by_handle() {
  static auto* map = new ska::flat_hash_map<c10::OperatorHandle, const NativeOp*>;
  return *map;
}

template <typename Visit>
void for_each_accel_tensor(Arguments arguments, const Visit& visit) {
  for (const c10::IValue& value : arguments) {
    if (value.isTensor() && value.toTensor().is_privateuseone()) visit(value.toTensor());
    if (value.isTensorList()) for_each_accel_tensor(value.toListRef(), visit);
  }
}

// Why the device cannot be opened, if it has been tried. That is too slow to try for each op.
std::array<std::atomic<const std::string*>, core::kMaxDevices> failures{};

const std::string* failure_to_open(int index) {
  if (failures.at(index) != nullptr || opencl::opened_device(index) != nullptr) {
    return failures.at(index);
  }
  try {
    opencl::device(index);
    return nullptr;
  } catch (const core::Error& error) {
    if (core::settings().engines != core::Settings::kAllEngines) {
      core::warn_once("ops run on aten instead of opencl: " + error.problem());
    }
    return failures.at(index) = new std::string(error.problem());
  }
}

struct Verdict {
  bool runs;
  std::string_view reason;
};

// One op's placement.
class Choice {
 public:
  Choice(const NativeOp& op, Arguments arguments) : op_(op), arguments_(arguments) {
    for_each_accel_tensor(arguments, [&](const at::Tensor& tensor) {
      device_ = tensor.device();
      bytes_ += static_cast<double>(tensor.numel()) * static_cast<double>(tensor.itemsize());
    });
    if (!is_watched()) return;
    Pins pins = pins_of(trace::tensors_in(arguments));
    // The other engines have no ops that stand alone, apart from their layers.
    const bool binds_all = pins.of_layer() >= EngineKind::kOpencl;
    if (!binds_all) pins.region.reset();
    if (binds_all || is_layer()) pin_ = pins.of_layer();
  }

  [[nodiscard]] c10::Device device() const { return device_; }
  [[nodiscard]] bool is_bound() const { return pin_ == EngineKind::kOpencl && is_layer(); }
  [[nodiscard]] bool is_pinned_elsewhere() const { return pin_ && pin_ != EngineKind::kOpencl; }

  [[nodiscard]] graph::Work work() const {
    graph::Work work;
    work[graph::kLaunches] = op_.launches;
    // The result, which is not there yet, is about as large as an operand.
    work[graph::kBytes] = 1.5 * bytes_;
    if (is_layer()) work[graph::kMultiplyAdds] = op_.multiply_adds(arguments_);
    return work;
  }

  [[nodiscard]] Verdict verdict() const {
    const core::Settings settings = core::settings();
    if (!settings.enabled(EngineKind::kOpencl)) return {false, "it is not in TORCH_ACCEL_ENABLE"};
    const int index = checked_device(device_.index());
    const bool is_forced = pin_ || settings.placement == core::Placement::kAlways;
    if (!is_forced && opencl::opened_device(index) == nullptr && !ops::Demand{work()}.is_heavy()) {
      return {false, "the op is too small to open OpenCL for"};
    }
    if (const std::string* failure = failure_to_open(index)) return {false, *failure};
    if (is_forced) return {true, pin_ ? graph::kPinned : "placement is 'always'"};
    // ATen has better kernels for those cores.
    if (ops::is_the_host(opencl::device(index)))
      return {false, "its device is the CPU that aten has"};
    return by_cost();
  }

 private:
  [[nodiscard]] bool is_layer() const { return op_.multiply_adds != nullptr; }

  [[nodiscard]] Verdict by_cost() const {
    ops::Demand demand{work()};
    for_each_accel_tensor(arguments_, [&](const at::Tensor& tensor) {
      core::Memory* memory = memory_behind(tensor);
      const core::Side side = memory == nullptr ? core::Side::kBoth : memory->side();
      if (side == core::Side::kBoth) return;
      (side == core::Side::kHost ? demand.bytes_only_on_host : demand.bytes_only_on_device) +=
          static_cast<double>(memory->bytes());
    });
    if (!demand.is_heavy() && demand.bytes_only_on_device == 0) {
      return {false, "the op is small, and the host has its operands"};
    }
    // Timings differ from run to run.
    if (at::globalContext().deterministicAlgorithms()) return {true, "it is expected to be faster"};
    try {
      return ops::is_faster_on_device(demand, ops::rates_of(device_.index()), host().aten_rates())
                 ? Verdict{true, "it is estimated to be faster than aten"}
                 : Verdict{false, "it is estimated to be slower"};
    } catch (const std::runtime_error& error) {
      core::warn_once(core::concat("ops run on aten instead of opencl: ", error.what()));
      return {false, "its kernels fail on this device"};
    }
  }

  const NativeOp& op_;
  Arguments arguments_;
  c10::Device device_{c10::kCPU};
  double bytes_ = 0;
  std::optional<EngineKind> pin_;
};

bool may_write_arguments(const c10::FunctionSchema& schema) {
  return schema.is_mutable() || schema.name() == "aten::native_batch_norm";
}

// Other processes would not see what a device writes.
bool may_write_shared_memory(const c10::FunctionSchema& schema, Arguments arguments) {
  bool is_shared = false;
  if (may_write_arguments(schema) || schema.name() == "aten::_copy_from") {
    for_each_accel_tensor(arguments, [&](const at::Tensor& tensor) {
      const core::Memory* memory = memory_behind(tensor);
      is_shared = is_shared || (memory != nullptr && memory->is_shared());
    });
  }
  return is_shared;
}

// Throws ops::Unable if ATen can still do all of it.
Values attempt(const NativeOp& op, const Call& call, bool is_retry = false) {
  try {
    return op.run(call);
  } catch (const core::Error& error) {
    const bool may_repeat = call.runner.commands() == 0 || !may_write_arguments(call.schema);
    if (dynamic_cast<const core::OutOfMemory*>(&error) != nullptr) {
      core::MemoryPool& pool = core::MemoryPool::of(call.device.index());
      pool.release_idle();
      if (may_repeat && !is_retry) return attempt(op, call, true);
      pool.note_failure();
      TORCH_CHECK_WITH(OutOfMemoryError, false, error.what());
    }
    if (!may_repeat) throw;
    // A lost device fails in a new way for each kind of call.
    static std::atomic<bool> has_warned{false};
    if (!has_warned.exchange(true)) {
      core::warn_once("some ops run on aten instead of opencl: " + error.problem());
    }
    throw ops::Unable(core::first_line(error.problem()));
  }
}

Values run(const NativeOp& op, const c10::FunctionSchema& schema, Arguments arguments,
           const Choice& choice, std::string_view reason) {
  const c10::DeviceGuard guard(choice.device());
  const int index = current_device();
  ops::Runner runner(index, active_profiler());
  Values results = attempt(op, Call(schema, arguments, choice.device(), runner));
  if (runner.commands() == 0) return results;
  core::count(core::Counter::kOpenclOps);
  if (Recorder* recorder = Recorder::current()) {
    runner.queue().finish();
    recorder->note_native(std::string(reason), choice.work(), index);
  }
  return results;
}

}  // namespace

std::vector<c10::OperatorHandle> register_ops() {
  std::vector<c10::OperatorHandle> handles;
  for (const auto& [title, ops] : families()) {
    for (const NativeOp& op : ops) {
      for (const std::string& name : op.names) {
        handles.push_back(trace::handle_of(name));
        by_handle().emplace(handles.back(), &op);
      }
    }
  }
  return handles;
}

bool try_to_run(const c10::OperatorHandle& op, torch::jit::Stack& stack) {
  const auto found = by_handle().find(op);
  if (found == by_handle().end()) return false;
  const c10::FunctionSchema& schema = op.schema();
  const Arguments arguments = torch::jit::last(stack, schema.arguments().size());
  const Choice choice(*found->second, arguments);
  if (choice.device().is_cpu() || choice.is_pinned_elsewhere()) return false;

  const auto decline = [&](std::string_view objection) {
    if (choice.is_bound()) {
      throw graph::UnmetPin(trace::bare_name(schema.name()), "", EngineKind::kOpencl, objection);
    }
    if (is_watched()) note_native_objection(objection);
    return false;
  };
  const auto [runs, reason] = choice.verdict();
  if (!runs) return decline(reason);
  if (may_write_shared_memory(schema, arguments)) {
    return decline("it may write memory that other processes share");
  }
  try {
    Values results = run(*found->second, schema, arguments, choice, reason);
    torch::jit::drop(stack, arguments.size());
    std::ranges::move(results, std::back_inserter(stack));
    return true;
  } catch (const ops::Unable& unable) {
    return decline(unable.what());
  }
}

bool is_likely_for(const at::Tensor& tensor) {
  const core::Settings settings = core::settings();
  if (!tensor.is_privateuseone() || !settings.enabled(EngineKind::kOpencl)) return false;
  const int index = checked_device(tensor.device().index());
  const auto pin = is_watched() ? region_pin() : std::nullopt;
  if (pin == EngineKind::kAten) return false;
  if (pin == EngineKind::kOpencl || settings.placement == core::Placement::kAlways) {
    return failures.at(index) == nullptr;
  }
  const opencl::Device* device = opencl::opened_device(index);
  return device != nullptr && !ops::is_the_host(*device);
}

}  // namespace torch_accel::aten::native

namespace torch_accel::aten {

std::vector<std::pair<std::string, std::vector<std::string>>> native_op_names() {
  std::vector<std::pair<std::string, std::vector<std::string>>> listing;
  for (const auto& [title, ops] : native::families()) {
    auto& names = listing.emplace_back(title, std::vector<std::string>{}).second;
    for (const auto& op : ops) names.insert(names.end(), op.names.begin(), op.names.end());
  }
  return listing;
}

}  // namespace torch_accel::aten
