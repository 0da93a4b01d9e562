#include "texture/executable.h"

#include <chrono>

#include "core/arithmetic.h"
#include "core/counters.h"
#include "core/text.h"
#include "texture/expansions.h"
#include "texture/launch.h"
#include "texture/lower.h"
#include "texture/tuner.h"

namespace torch_accel::texture {
namespace {

using core::concat;
using core::shape_text;

std::string label_of(const Command& command) {
  const auto* conv = std::get_if<Conv>(&command.work);
  if (conv == nullptr) {
    return concat(command.name, " ", shape_text(command.shape()));
  }
  const auto& [input, output, window, groups, narrow_channels] = conv->problem;
  std::string label = concat(command.name, " ", core::join(window.size, "x"));
  const auto add_unless_ones = [&](const char* name, const graph::Pair& pair) {
    if (pair != graph::Pair{1, 1}) label += concat(name, core::join(pair, "x"));
  };
  add_unless_ones(" stride ", window.stride);
  add_unless_ones(" dilation ", window.dilation);
  if (groups > 1) label += concat(" groups ", groups);
  if (narrow_channels > 0) label = concat("1x1 from ", narrow_channels, ", ", label);
  return concat(label, " ", shape_text(input), " -> ", shape_text(output));
}

PlannedProgram plan(Kernels& kernels, const graph::Graph& graph, Program program) {
  const opencl::DeviceInfo& device = kernels.device().info();
  fuse_expansions(program, {kernels.variant(), device, kernels.variant().images});
  const std::vector<Scope> scopes = plan_scopes(program, kernels.variant(), device);
  MemoryPlan memory = plan_memory(program, scopes, kernels.variant(), device);
  return {kernels, graph, std::move(program), std::move(memory)};
}

class Executable final : public graph::Executable {
 public:
  Executable(Kernels& kernels, const graph::Graph& graph, const graph::Partition& partition,
             bool on_accel)
      : planned_(plan(kernels, graph, lower(graph, partition.nodes, partition.outputs, on_accel))) {
    std::map<std::string, ConvChoice> chosen;
    for (const Command& command : planned_.program.commands) {
      const auto [entry, is_new] = chosen.try_emplace(key_of(command));
      if (is_new) entry->second = task_of(command).best_known(kernels.cache());
      launches_.emplace_back(planned_, command, entry->second);
    }
    for (const graph::Node& node : partition.nodes) {
      if (!node.head().inputs.empty()) op_count_ += std::ssize(node.steps);
    }
    int64_t bytes = planned_.memory.bytes();
    for (const Slot& slot : planned_.program.slots) {
      if (!slot.is_activation() && slot.kind != Slot::Kind::kFilter)
        bytes += 4 * slot.shape[kColumn];
    }
    // Twice, for the partitions beside this one.
    room_in_pool_ = kernels.pool().make_room_for(2 * bytes);
  }

  void run(graph::Frame& frame) const override {
    if (const auto tuner = Tuner::active()) {
      run_round(frame, *tuner);
    } else {
      run(frame, launches_, [](size_t /*launch*/) {});
    }
    core::count(core::Counter::kTextureOps, op_count_);
  }

  [[nodiscard]] std::string details() const override {
    std::string text;
    for (size_t i = 0; i < launches_.size(); ++i) {
      const Command& command = planned_.program.commands[i];
      text += concat("\n    ", label_of(command), " in ", scope_name(scope_of(command.y.slot)));
      if (const auto* conv = std::get_if<Conv>(&command.work)) {
        text +=
            concat(", filter in ", scope_name(scope_of(conv->filter)), ": ",
                   launches_[i].choice().text(), launches_[i].choice().is_tuned ? " (tuned)" : "");
      }
    }
    const MemoryPlan& memory = planned_.memory;
    return concat(text, "\n    planned memory: ", memory.bytes(), " bytes in ",
                  memory.stores.size(), " allocations; largest live set: ", memory.live_bytes,
                  " bytes");
  }

 private:
  [[nodiscard]] Scope scope_of(SlotId slot) const {
    return slot == kNoSlot ? Scope::kGlobal : planned_.memory.homes[slot].placing.scope;
  }

  [[nodiscard]] std::string key_of(const Command& command) const {
    return concat("tuning\n", planned_.kernels.identity(), "\n", label_of(command), "\n",
                  scope_name(scope_of(command.x.slot)));
  }

  [[nodiscard]] Task task_of(const Command& command) const {
    const auto* conv = std::get_if<Conv>(&command.work);
    if (conv == nullptr) return {label_of(command), key_of(command), {ConvChoice{}}};
    const Kernels& kernels = planned_.kernels;
    const ConvProblem& problem = conv->problem;
    const ConvSetting setting{kernels.variant(), kernels.device().info(),
                              scope_of(command.x.slot) != Scope::kGlobal};
    return {label_of(command), key_of(command), conv_choices(problem, setting),
            core::product(problem.output) * problem.taps() * problem.group_inputs() +
                core::product(problem.input) * problem.narrow_channels};
  }

  // Calls `reached(i)` before launch i, and with their count after the last.
  template <typename Observer>
  void run(graph::Frame& frame, const std::vector<Launch>& launches, Observer reached) const {
    // Weights first: checking them reads on the host, which would stall a busy queue.
    std::vector<Launch::Weights> weights;
    weights.reserve(launches.size());
    for (const Launch& launch : launches) weights.push_back(launch.weights(frame));
    opencl::Device& device = planned_.kernels.device();
    Workspace workspace(planned_.kernels);
    const auto enqueue_and_wait = [&] {
      for (size_t i = 0; i < launches.size(); ++i) {
        reached(i);
        launches[i].enqueue(workspace, weights[i]);
      }
      reached(launches.size());
      workspace.close();
      device.finish();
    };
    try {
      workspace.open(frame, planned_.graph, planned_.program, planned_.memory);
      device.info().is_cpu ? frame.run_while_others_sleep(enqueue_and_wait) : enqueue_and_wait();
    } catch (...) {
      // Commands that were enqueued may still use the frame's memory.
      device.finish();
      throw;
    }
  }

  // By the host's clock: some drivers give wrong event times, and some hang on a profiling queue.
  void run_round(graph::Frame& frame, Tuner& tuner) const {
    std::call_once(tasks_made_, [&] {
      for (const Command& command : planned_.program.commands) tasks_.push_back(task_of(command));
    });
    std::vector<Launch> launches;
    for (size_t i = 0; i < tasks_.size(); ++i) {
      launches.emplace_back(planned_, planned_.program.commands[i], tuner.choice_for(tasks_[i]));
    }
    using Clock = std::chrono::steady_clock;
    Clock::time_point start;
    run(frame, launches, [&](size_t next) {
      planned_.kernels.device().finish();
      const std::chrono::duration<double> seconds = Clock::now() - start;
      if (next > 0) tuner.record(tasks_[next - 1], seconds.count());
      start = Clock::now();
    });
  }

  PlannedProgram planned_;
  std::vector<Launch> launches_;
  int64_t op_count_ = 0;
  std::shared_ptr<void> room_in_pool_;
  mutable std::once_flag tasks_made_;
  mutable std::vector<Task> tasks_;  // By command, once a tuner has asked.
};

}  // namespace

std::unique_ptr<graph::Executable> make_executable(Kernels& kernels, const graph::Graph& graph,
                                                   const graph::Partition& partition,
                                                   bool on_accel) {
  return std::make_unique<Executable>(kernels, graph, partition, on_accel);
}

}  // namespace torch_accel::texture
