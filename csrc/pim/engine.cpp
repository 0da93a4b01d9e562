#include "pim/engine.h"

#include <deque>

#include "core/counters.h"
#include "core/text.h"
#include "graph/packs.h"
#include "pim/host_target.h"

namespace torch_accel::pim {
namespace {

using graph::ValueId;

// Up to here a step is bound by reading the weights; beyond, ATen's matrix kernels catch up.
constexpr int64_t kLargestAutoBatch = 8;

// A program and the weights that it keeps resident.
class LoadedProgram {
 public:
  LoadedProgram(const graph::Graph& graph, const graph::Step& step, const Target& target)
      : graph_(graph),
        target_(target),
        program_(lower(graph, step)),
        residents_(program_.matrices.size()) {}

  void run(graph::Frame& frame) const {
    Bindings bindings;
    bindings.parallel_for = [&frame](int64_t count, int64_t grain, const auto& task) {
      frame.parallel_for(count, grain, task);
    };
    bindings.matrices.reserve(program_.matrices.size());
    for (size_t i = 0; i < program_.matrices.size(); ++i) {
      bindings.matrices.push_back(bind_matrix(frame, i));
    }
    std::vector<core::AlignedArray<float>> scratch;
    bindings.buffers.reserve(program_.buffers.size());
    for (const auto& [role, value, elements] : program_.buffers) {
      if (role == Program::Role::kInput) {
        bindings.buffers.push_back(const_cast<float*>(frame.read(value)));
      } else if (role == Program::Role::kOutput) {
        bindings.buffers.push_back(frame.allocate_on_host(value));
      } else {
        scratch.push_back(core::allocate_aligned<float>(elements));
        bindings.buffers.push_back(scratch.back().get());
      }
    }
    target_.execute(program_, bindings);
  }

 private:
  BoundMatrix bind_matrix(graph::Frame& frame, size_t index) const {
    const ValueId& id = program_.matrices[index];
    const auto load = [&] {
      core::count(core::Counter::kPimWeightLoads);
      const graph::Shape& shape = graph_[id].shape;
      return target_.load({frame.read(id), shape[0] / kGates, shape[1]});
    };
    const core::Key format{reinterpret_cast<intptr_t>(&target_)};
    auto resident = residents_[index].get(
        frame, graph_, {{&id, 1}, graph::PackKind::kPimBanks, format, std::cref(load)});
    if (resident) return {std::move(resident), nullptr};
    return {nullptr, frame.read(id)};
  }

  const graph::Graph& graph_;
  const Target& target_;
  Program program_;
  mutable std::vector<graph::OptionalPack> residents_;  // By matrix.
};

class Executable final : public graph::Executable {
 public:
  Executable(const graph::Graph& graph, const graph::Partition& partition, const Target& target) {
    for (const graph::Node& node : partition.nodes) {
      programs_.emplace_back(graph, node.head(), target);
    }
  }

  void run(graph::Frame& frame) const override {
    for (const LoadedProgram& program : programs_) program.run(frame);
    core::count(core::Counter::kPimOps, std::ssize(programs_));
  }

 private:
  std::deque<LoadedProgram> programs_;
};

}  // namespace

Engine::Engine()
    : Engine(std::make_unique<HostTarget>(host_kernels(core::supported_isas().back()))) {}

bool Engine::implements(graph::Op op) const {
  return op == graph::Op::kLstm || op == graph::Op::kLstmCell;
}

graph::Objection Engine::unable(const graph::Graph& /*graph*/, const graph::Node& /*node*/,
                                const graph::Context& /*context*/) const {
  return std::nullopt;  // It runs every LSTM that the graph can express.
}

graph::Objection Engine::not_faster(const graph::Graph& graph, const graph::Node& node,
                                    const graph::Context& /*context*/) const {
  const graph::Shape& state = graph[node.head().inputs[1]].shape;
  const int64_t batch = state[state.size() - 2];
  if (batch <= kLargestAutoBatch) return std::nullopt;
  return core::concat("batch ", batch, " is over ", kLargestAutoBatch,
                      ", where aten may be faster; placement='always' overrules this");
}

std::unique_ptr<graph::Executable> Engine::compile(const graph::Graph& graph,
                                                   const graph::Partition& partition,
                                                   const graph::Context& /*context*/) const {
  return std::make_unique<Executable>(graph, partition, *target_);
}

}  // namespace torch_accel::pim
