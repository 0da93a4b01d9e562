#include "engines/texture/host/executable.h"

#include <deque>
#include <list>

#include "core/aligned.h"
#include "core/counters.h"
#include "core/text.h"
#include "cpu/team.h"
#include "engines/scratch.h"
#include "engines/texture/host/conv_tasks.h"
#include "engines/texture/host/memory.h"
#include "engines/texture/host/packs.h"
#include "engines/texture/lower.h"

namespace torch_accel::texture::host {
namespace {

using core::concat;

// Less is done before another thread has joined in.
constexpr int64_t kMultiplyAddsPerThread = int64_t{1} << 18;
constexpr int64_t kMultiplyAddsPerElement = 8;

// Whether each pixel is made from those in its place, so that rows can be joined.
bool is_pixelwise(const Pass& pass) {
  if (const ConvProblem* conv = pass.conv()) return conv->is_pointwise() && !conv->is_depthwise();
  const auto& work = pass.main().work;
  const auto* norm = std::get_if<Normalization>(&work);
  return norm != nullptr ? norm->group_channels == 0
                         : std::holds_alternative<Elementwise>(work) ||
                               std::holds_alternative<Conversion>(work);
}

std::unique_ptr<Task> task_of(PlacedPass& placed, const Machine& machine) {
  const Pass& pass = placed.pass;
  std::vector<Image*> given;
  for (std::optional<Access>& access : placed.accesses) {
    if (!access) continue;
    // A constant has the shape of the result.
    if (access->slot == kNoSlot) access->image.shape = pass.views[kOutput].value().shape;
    given.push_back(&access->image);
  }
  if (is_pixelwise(pass)) join_rows(given);
  Images images;
  for (size_t role = 0; role < kRoleCount; ++role)
    images[role] = placed.accesses[role].value_or(Access{}).image;

  const ConvProblem* conv = pass.conv();
  if (conv == nullptr) return light_task(pass.main(), images, machine);
  ConvProblem problem = *conv;
  problem.input = images[kInput].shape;
  problem.output = images[kOutput].shape;
  const bool is_alone = given.size() == 2 && std::ranges::count(pass.commands, nullptr) == 2 &&
                        pass.main().epilogue.activation.function != graph::Function::kPrelu;
  if (is_alone && !pass.winograd &&
      prefers_planes(problem, images[kInput], images[kOutput], machine)) {
    return planar_task(pass.main(), problem, images, machine);
  }
  if (conv->is_depthwise()) return depthwise_task(pass.commands, images, pass.tiling, machine);
  if (pass.winograd) return winograd_task(pass.main(), images, *pass.winograd, machine);
  return std::make_unique<DenseTask>(pass.main(), images, pass.views[kGate].has_value(), machine);
}

// The tensors at a partition's boundary, as floats.
class Boundary {
 public:
  Boundary(graph::Frame& frame, const graph::Graph& graph) : frame_(frame), graph_(graph) {}

  float* open(const Slot& slot) {
    const graph::Type type = graph_[slot.value].type;
    const bool is_output = slot.kind == Slot::Kind::kOutput;
    void* address = is_output ? frame_.allocate(slot.value).on_host(core::Access::kOverwrite)
                              : frame_.locate(slot.value).on_host(core::Access::kRead);
    if (type == graph::Type::kFloat32) return static_cast<float*>(address);
    std::vector<float>& floats = converted_.emplace_back(slot.shape[kColumn]);
    if (is_output) {
      bools_.emplace_back(&floats, static_cast<uint8_t*>(address));
    } else if (type == graph::Type::kBool) {
      const auto* bools = static_cast<const uint8_t*>(address);
      std::transform(bools, bools + floats.size(), floats.begin(),
                     [](uint8_t byte) { return byte != 0 ? 1.0F : 0.0F; });
    } else {
      floats.front() = number_at(address, type);
    }
    return floats.data();
  }

  void close() {
    for (const auto& [floats, to] : bools_)
      std::ranges::transform(*floats, to, [](float truth) { return static_cast<uint8_t>(truth); });
  }

 private:
  graph::Frame& frame_;
  const graph::Graph& graph_;
  std::list<std::vector<float>> converted_;
  std::vector<std::pair<const std::vector<float>*, uint8_t*>> bools_;
};

class Executable final : public graph::Executable {
 public:
  Executable(cpu::Isa isa, const graph::Graph& graph, const graph::Partition& partition,
             int64_t threads)
      : graph_(graph),
        program_(lower(graph, partition.nodes, partition.outputs, true)),
        machine_(isa, useful_threads(program_, threads)),
        memory_(place_slots(program_, passes_of(program_, machine_), machine_)),
        op_count_(partition.op_count()) {
    for (PlacedPass& placed : memory_.passes) {
      Step& step = steps_.emplace_back();
      step.task = task_of(placed, machine_);
      for (size_t part = 0; part < kPartCount; ++part) {
        if (const Command* command = placed.pass.commands[part])
          step.packs[part].emplace(graph, program_, *command, machine_);
      }
      bench_floats_ = std::max(bench_floats_, step.task->scratch_floats());
    }
    // A page each, so that no thread prefetches another's.
    bench_floats_ = core::round_up(bench_floats_, kPageFloats) + kPageFloats;
    arena_floats_ = core::round_up(arena_bytes() / int64_t{sizeof(float)}, kPageFloats);
  }

  void run(graph::Frame& frame) const override {
    std::vector<Operands> operands(steps_.size());
    std::vector<int64_t> counts(steps_.size());
    std::vector<std::shared_ptr<const void>> held;
    for (size_t i = 0; i < steps_.size(); ++i) {
      for (size_t part = 0; part < kPartCount; ++part) {
        if (const auto& packs = steps_[i].packs[part])
          operands[i].weights[part] = packs->current(frame, held);
      }
      counts[i] = steps_[i].task->items(operands[i]);
    }
    const int64_t workers = std::min(machine_.threads, frame.thread_count());
    const engines::Scratch scratch((arena_floats_ + workers * bench_floats_) * sizeof(float));
    Boundary boundary(frame, graph_);
    bind(operands, scratch.floats(), boundary);

    const auto run_steps = [&](size_t first, size_t count) {
      const auto task = [&](int64_t phase, int64_t item, int64_t worker) {
        const size_t index = first + phase;
        steps_[index].task->run(operands[index], item,
                                scratch.floats() + arena_floats_ + worker * bench_floats_);
      };
      cpu::run_items(frame, workers, std::span(counts).subspan(first, count), std::cref(task));
    };
    if (graph::Profiler* profiler = frame.profiler()) {
      for (size_t i = 0; i < steps_.size(); ++i)
        profiler->time(steps_[i].task->kernel(), [&] { run_steps(i, 1); });
    } else {
      run_steps(0, steps_.size());
    }
    boundary.close();
    core::count(core::Counter::kTextureOps, op_count_);
  }

  [[nodiscard]] graph::Layout layout() const override {
    graph::Layout layout{{}, std::ssize(steps_)};
    for (const auto& [slot, first, last, bytes] : memory_.tenants) {
      layout.residences.push_back({program_.slots[slot].value,
                                   "global",
                                   {},
                                   memory_.arenas.spots.at(slot).offset,
                                   bytes,
                                   {first, last}});
    }
    return layout;
  }

  [[nodiscard]] std::string details() const override {
    std::string text;
    for (size_t i = 0; i < steps_.size(); ++i) {
      text += concat("\n    ", label_of(memory_.passes[i].pass.main()),
                     " on the host: ", steps_[i].task->details());
    }
    return concat(text, "\n    planned memory: ", arena_bytes(), " bytes, and ",
                  bench_floats_ * sizeof(float), " for each of ", machine_.threads,
                  " threads; largest live set: ", largest_live_set(memory_.tenants), " bytes");
  }

 private:
  static constexpr int64_t kPageFloats = core::kPageBytes / sizeof(float);

  struct Step {
    std::unique_ptr<Task> task;
    std::array<std::optional<Packs>, kPartCount> packs;
  };

  static int64_t useful_threads(const Program& program, int64_t threads) {
    double work = 0;
    for (const Command& command : program.commands) {
      const auto* conv = std::get_if<Conv>(&command.work);
      work += static_cast<double>(core::product(command.shape()) * kMultiplyAddsPerElement);
      if (conv == nullptr) continue;
      const ConvProblem& problem = conv->problem;
      work += static_cast<double>(problem.taps() * problem.group_inputs()) *
              static_cast<double>(core::product(problem.output) +
                                  problem.output[kChannel] * kMultiplyAddsPerElement);
    }
    return static_cast<int64_t>(
        std::clamp(work / kMultiplyAddsPerThread, 1.0, static_cast<double>(threads)));
  }

  [[nodiscard]] int64_t arena_bytes() const {
    return memory_.arenas.sizes.empty() ? 0 : memory_.arenas.sizes.front();
  }

  void bind(std::vector<Operands>& operands, float* arena, Boundary& boundary) const {
    std::vector<float*> addresses(program_.slots.size());
    for (const auto& [slot, spot] : memory_.arenas.spots)
      addresses[slot] = reinterpret_cast<float*>(reinterpret_cast<std::byte*>(arena) + spot.offset);
    for (size_t id = 0; id < addresses.size(); ++id) {
      const Slot& slot = program_.slots[id];
      if (!slot.is_activation() && slot.kind != Slot::Kind::kFilter)
        addresses[id] = boundary.open(slot);
    }
    for (size_t i = 0; i < operands.size(); ++i) {
      for (size_t role = 0; role < kRoleCount; ++role) {
        const std::optional<Access>& access = memory_.passes[i].accesses[role];
        if (!access) continue;
        Image& image = operands[i].images[role] = access->image;
        image.data = access->slot == kNoSlot ? const_cast<float*>(&access->constant)
                                             : addresses[access->slot] + access->offset;
      }
    }
  }

  const graph::Graph& graph_;
  Program program_;
  Machine machine_;
  Memory memory_;
  std::deque<Step> steps_;
  int64_t op_count_;
  int64_t arena_floats_ = 0;
  int64_t bench_floats_ = 0;  // Of one thread.
};

}  // namespace

graph::WhyNot exceeds_limits(const Program& program) {
  // A window's inputs are at offsets of 32 bits, with up to a panel of channels for each tap.
  constexpr int64_t kMostWindow = int64_t{1} << 24;
  for (const Command& command : program.commands) {
    const auto* conv = std::get_if<Conv>(&command.work);
    if (conv != nullptr && conv->problem.taps() * conv->problem.input[kChannel] > kMostWindow) {
      return "a window holds more than 2^24 inputs";
    }
    if (core::product(command.shape()) > kMostElements ||
        core::product(command.x.shape) > kMostElements) {
      return concat("a value of shape ", core::shape_text(command.shape()),
                    " or its operand has more than 2^30 elements");
    }
  }
  return std::nullopt;
}

std::unique_ptr<graph::Executable> make_executable(cpu::Isa isa, const graph::Graph& graph,
                                                   const graph::Partition& partition,
                                                   int64_t threads) {
  return std::make_unique<Executable>(isa, graph, partition, threads);
}

}  // namespace torch_accel::texture::host
