#include "engines/texture/executable.h"

#include "core/counters.h"
#include "core/error.h"
#include "core/stopwatch.h"
#include "core/text.h"
#include "engines/texture/launch.h"
#include "engines/texture/layout.h"
#include "engines/texture/lower.h"
#include "engines/texture/order.h"
#include "engines/texture/tuner.h"

namespace torch_accel::texture {
namespace {

using core::concat;

PlannedProgram plan(Kernels& kernels, const graph::Graph& graph, const graph::Partition& partition,
                    const graph::Context& context) {
  const opencl::DeviceInfo& device = kernels.device().info();
  Program program = lower(graph, partition.nodes, partition.outputs, context.on_accel());
  if (device.has_out_of_order_queues && wants_overlap(device, context.settings))
    order_in_waves(program);
  const std::vector<Scope> scopes = plan_scopes(program, kernels.variant(), device);
  MemoryPlan memory = plan_memory(program, scopes, kernels.variant(), device);
  return {kernels, graph, std::move(program), std::move(memory)};
}

// The memory of a run, until the device is done with it.
class Run final : public graph::Pending {
 public:
  Run(const PlannedProgram& planned, graph::Frame& frame, const std::vector<Launch>& launches)
      : device_(planned.kernels.device()), frame_(frame), workspace_(planned.kernels) {
    // Weights first: checking them reads on the host, which would stall a busy queue.
    weights_.reserve(launches.size());
    for (const Launch& launch : launches) weights_.push_back(launch.weights(frame));
  }
  ~Run() override {
    // After an error, commands that were enqueued may still use the frame's memory.
    try {
      if (!has_ended_) device_.finish();
    } catch (const core::Error&) {  // NOLINT(bugprone-empty-catch): the device is lost.
    }
  }
  Run(const Run&) = delete;
  Run& operator=(const Run&) = delete;

  Workspace& workspace() { return workspace_; }
  void enqueue(opencl::Launcher& on, const std::vector<Launch>& launches, size_t index) {
    launches[index].enqueue(on, workspace_, weights_[index]);
  }

  // A CPU runtime gets the cores from before `enqueue_all` on.
  void wait_after(const std::function<void()>& enqueue_all) {
    const auto task = [&] {
      enqueue_all();
      device_.finish();
      has_ended_ = true;
    };
    device_.info().is_cpu ? frame_.run_while_others_sleep(task) : task();
  }
  void wait() override {
    wait_after([] {});
  }

 private:
  opencl::Device& device_;
  graph::Frame& frame_;
  std::vector<Packs::Current> weights_;
  Workspace workspace_;
  bool has_ended_ = false;
};

class Executable final : public graph::Executable {
 public:
  Executable(Kernels& kernels, const graph::Graph& graph, const graph::Partition& partition,
             const graph::Context& context)
      : planned_(plan(kernels, graph, partition, context)), op_count_(partition.op_count()) {
    if (!planned_.program.waves.empty())
      after_ = dependencies_of(planned_.program, planned_.memory);
    std::map<std::string, ConvChoice> chosen;
    for (const Command& command : planned_.program.commands) {
      const auto [entry, is_new] = chosen.try_emplace(key_of(command));
      if (is_new) entry->second = task_of(command).best_known(kernels.cache());
      launches_.emplace_back(planned_, command, entry->second);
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
    } else if (graph::Profiler* profiler = frame.profiler()) {
      run_one_by_one(frame, launches_, [&](size_t index, const auto& launch_and_wait) {
        profiler->time(launches_[index].kernel(), launch_and_wait);
      });
    } else {
      Run run(planned_, frame, launches_);
      open(run, frame);
      run.wait_after([&] { enqueue_all(run); });
    }
    core::count(core::Counter::kTextureOps, op_count_);
  }

  std::unique_ptr<graph::Pending> start(graph::Frame& frame) const override {
    if (Tuner::active() || frame.profiler() != nullptr) return graph::Executable::start(frame);
    auto run = std::make_unique<Run>(planned_, frame, launches_);
    open(*run, frame);
    enqueue_all(*run);
    planned_.kernels.device().flush();
    core::count(core::Counter::kTextureOps, op_count_);
    return run;
  }

  [[nodiscard]] graph::Layout layout() const override {
    return layout_of(planned_.program, planned_.memory);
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
    if (!after_.empty()) {
      text += concat("\n    out of order: ", launches_.size(), " launches in ",
                     planned_.program.waves.back() + 1, " waves");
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
            problem.multiply_adds()};
  }

  void open(Run& run, graph::Frame& frame) const {
    run.workspace().open(frame, planned_.graph, planned_.program, planned_.memory);
  }

  void enqueue_all(Run& run) const {
    opencl::Device& device = planned_.kernels.device();
    const auto batch = after_.empty() ? nullptr : device.batch(after_);
    opencl::Launcher& launcher = batch ? static_cast<opencl::Launcher&>(*batch) : device;
    for (size_t i = 0; i < launches_.size(); ++i) run.enqueue(launcher, launches_, i);
    if (batch) batch->close();
    run.workspace().close();
  }

  // For timing by the host's clock: some drivers give wrong event times, and some hang on a
  // profiling queue. `around` gets a launch's index, and a function that makes it and waits.
  template <typename Around>
  void run_one_by_one(graph::Frame& frame, const std::vector<Launch>& launches,
                      Around around) const {
    opencl::Device& device = planned_.kernels.device();
    Run run(planned_, frame, launches);
    open(run, frame);
    run.wait_after([&] {
      device.finish();
      for (size_t i = 0; i < launches.size(); ++i) {
        around(i, [&] {
          run.enqueue(device, launches, i);
          device.finish();
        });
      }
      run.workspace().close();
    });
  }

  void run_round(graph::Frame& frame, Tuner& tuner) const {
    std::call_once(tasks_made_, [&] {
      for (const Command& command : planned_.program.commands) tasks_.push_back(task_of(command));
    });
    std::vector<Launch> launches;
    for (size_t i = 0; i < tasks_.size(); ++i) {
      launches.emplace_back(planned_, planned_.program.commands[i], tuner.choice_for(tasks_[i]));
    }
    run_one_by_one(frame, launches, [&](size_t index, const auto& launch_and_wait) {
      const core::Stopwatch timer;
      launch_and_wait();
      tuner.record(tasks_[index], timer.seconds());
    });
  }

  PlannedProgram planned_;
  std::vector<Launch> launches_;
  graph::Dependencies after_;  // Empty if they run in order.
  int64_t op_count_;
  std::shared_ptr<void> room_in_pool_;
  mutable std::once_flag tasks_made_;
  mutable std::vector<Task> tasks_;  // By command, once a tuner has asked.
};

}  // namespace

std::unique_ptr<graph::Executable> make_executable(Kernels& kernels, const graph::Graph& graph,
                                                   const graph::Partition& partition,
                                                   const graph::Context& context) {
  return std::make_unique<Executable>(kernels, graph, partition, context);
}

}  // namespace torch_accel::texture
