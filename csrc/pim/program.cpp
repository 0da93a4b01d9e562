#include "pim/program.h"

#include <array>

#include "core/arithmetic.h"

namespace torch_accel::pim {
namespace {

using graph::ValueId;
using Role = Program::Role;

class Lowering {
 public:
  Lowering(const graph::Graph& graph, const graph::Step& step) : graph_(graph), step_(step) {}

  Program cell() && {
    const graph::Shape& x = graph_[step_.inputs[0]].shape;
    LstmSweep sweep = with_states(1, x[0]);
    sweep.inputs = x[1];
    sweep.x = {bind(Role::kInput, step_.inputs[0]), 0, 0, sweep.inputs};
    sweep.y = {bind(Role::kOutput, step_.outputs[0]), 0, 0, sweep.hidden};
    emit(sweep);
    return std::move(program_);
  }

  Program layers(const graph::LstmParams& params) && {
    const graph::Shape& x = graph_[step_.inputs[0]].shape;
    const int64_t steps = x[params.batch_first ? 1 : 0];
    const int64_t batch = x[params.batch_first ? 0 : 1];
    LstmSweep sweep = with_states(steps, batch);
    sweep.last_h = bind(Role::kOutput, step_.outputs[1]);
    sweep.inputs = x[2];
    sweep.x = {bind(Role::kInput, step_.inputs[0]), 0, params.batch_first ? x[2] : batch * x[2],
               params.batch_first ? steps * x[2] : x[2]};

    // Layers alternate between the output and one scratch buffer, ending on the output. Both are
    // stored step by step, also for a batch-first layer.
    const int64_t width = sweep.hidden * params.directions;
    const std::array results{
        bind(Role::kOutput, step_.outputs[0]),
        params.layers > 1 ? add({Role::kScratch, graph::kAbsent, steps * batch * width}) : kNoSlot};
    for (int64_t layers_left = params.layers - 1; layers_left >= 0; --layers_left) {
      const Sequence result{results.at(layers_left % 2), 0, batch * width, width};
      for (int64_t direction = 0; direction < params.directions; ++direction) {
        sweep.backwards = direction == 1;
        sweep.y = result;
        sweep.y.offset = direction * sweep.hidden;
        emit(sweep);
      }
      sweep.x = result;
      sweep.inputs = width;
    }
    return std::move(program_);
  }

 private:
  Slot add(const Program::Buffer& buffer) {
    program_.buffers.push_back(buffer);
    return static_cast<Slot>(program_.buffers.size() - 1);
  }

  Slot bind(Role role, ValueId id) {
    return id == graph::kAbsent ? kNoSlot : add({role, id, core::product(graph_[id].shape)});
  }

  LstmSweep with_states(int64_t steps, int64_t batch) {
    LstmSweep sweep;
    sweep.steps = steps;
    sweep.batch = batch;
    sweep.hidden = graph_[step_.inputs[2]].shape.back();
    sweep.first_h = bind(Role::kInput, step_.inputs[1]);
    sweep.first_c = bind(Role::kInput, step_.inputs[2]);
    sweep.last_c = bind(Role::kOutput, step_.outputs.back());
    return sweep;
  }

  // Appends the sweep with the next weights and the next share of the states.
  void emit(LstmSweep sweep) {
    const size_t index = program_.sweeps.size();
    const ValueId* weights =
        &step_.inputs.at(graph::kLstmFirstWeight + index * graph::kLstmWeightsPerSweep);
    sweep.input_weights = program_.matrices.size();
    sweep.hidden_weights = sweep.input_weights + 1;
    program_.matrices.insert(program_.matrices.end(), weights, weights + 2);
    sweep.input_bias = bind(Role::kInput, weights[2]);
    sweep.hidden_bias = bind(Role::kInput, weights[3]);
    sweep.state_offset = static_cast<int64_t>(index) * sweep.batch * sweep.hidden;
    program_.sweeps.push_back(sweep);
  }

  const graph::Graph& graph_;
  const graph::Step& step_;
  Program program_;
};

}  // namespace

Program lower(const graph::Graph& graph, const graph::Step& step) {
  if (step.op == graph::Op::kLstmCell) return Lowering(graph, step).cell();
  return Lowering(graph, step).layers(std::get<graph::LstmParams>(step.params));
}

}  // namespace torch_accel::pim
