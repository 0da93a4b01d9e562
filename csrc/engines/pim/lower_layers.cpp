#include <numeric>

#include "core/text.h"
#include "engines/pim/lower.h"

namespace torch_accel::pim {
namespace {

using graph::Function;
using graph::kAbsent;
using graph::Shape;
using graph::ValueId;
using Form = graph::RecurrentParams::Form;

// A sweep with the extents, and the states of the first layer.
Sweep first_sweep(Emitter& out, const graph::Step& step, const graph::RecurrentParams& params) {
  const Shape& state = out.value(step.inputs[1]).shape;
  Sweep sweep;
  sweep.cell = params.cell;
  sweep.batch = state[state.size() - 2];
  sweep.steps =
      out.value(step.inputs[0]).elements() / out.value(step.inputs[0]).shape.back() / sweep.batch;
  if (params.form == Form::kPacked) {
    sweep.steps = std::ssize(params.batch_sizes);
    sweep.first_rows = {0};
    std::partial_sum(params.batch_sizes.begin(), params.batch_sizes.end(),
                     std::back_inserter(sweep.first_rows));
  }
  sweep.y_stride = state.back() * params.directions;
  sweep.first_h = out.dense_source(step.inputs[1]);
  sweep.first_c = out.dense_source(step.inputs[2]);
  if (params.form != Form::kCell) sweep.last_h = out.destination(step.outputs[1]).at;
  if (params.cell == graph::Cell::kLstm) sweep.last_c = out.destination(step.outputs.back()).at;
  return sweep;
}

// Emits the sweep with its weights, and moves on to the states of the next.
void emit_sweep(Emitter& out, const graph::Step& step, size_t index, Sweep& sweep) {
  const auto weight = [&](graph::SweepWeight which) {
    return step.inputs[sweep_input(index, which)];
  };
  const auto& params = std::get<graph::RecurrentParams>(step.params);
  const std::string suffix =
      params.form == Form::kCell
          ? ""
          : core::concat("_l", index / params.directions, sweep.backwards ? "_reverse" : "");
  const auto matrix = [&](graph::SweepWeight which, int64_t gates, const char* name) {
    const Shape& shape = out.value(weight(which)).shape;
    return out.matrix(weight(which), {gates, shape[0] / gates, shape[1]},
                      sweep.first_row(sweep.steps), name + suffix);
  };
  const int64_t gates = gates_of(sweep.cell);
  sweep.input_weights = matrix(graph::kInputWeights, gates, "weight_ih");
  sweep.hidden_weights = matrix(graph::kHiddenWeights, gates, "weight_hh");
  if (weight(graph::kProjection) != kAbsent)
    sweep.projection = matrix(graph::kProjection, 1, "weight_hr");
  sweep.input_bias = out.dense_source(weight(graph::kInputBias));
  sweep.hidden_bias = out.dense_source(weight(graph::kHiddenBias));
  out.emit(sweep);

  const Shape& recurrent = out.value(weight(graph::kHiddenWeights)).shape;
  for (Operand* h : {&sweep.first_h, &sweep.last_h}) *h = h->plus(sweep.batch * recurrent[1]);
  for (Operand* c : {&sweep.first_c, &sweep.last_c}) {
    *c = c->plus(sweep.batch * recurrent[0] / gates);
  }
}

// `to` is [..., units], with any strides.
void emit_matmul(Emitter& out, Operand x, ValueId weight, Operand bias, const Array& to,
                 std::vector<EpilogueStep> epilogue = {}) {
  const int64_t units = to.shape.back();
  const size_t matrix =
      out.matrix(weight, {1, units, out.value(weight).elements() / units}, to.elements() / units);
  const Array sums = to.is_row_major() ? to : out.scratch(to.shape);
  out.emit(MatMul{matrix, x, bias, sums.at, to.elements() / units, std::move(epilogue)});
  if (!to.is_row_major()) out.copy(sums, to);
}

std::vector<EpilogueStep> epilogue_of(Emitter& out, const Fusion& fusion) {
  std::vector<EpilogueStep> epilogue;
  for (const graph::Step* step : std::span(fusion.steps).subspan(1)) {
    const auto term = [&](ValueId id) -> EpilogueStep::Term {
      const ValueId root = out.value(id).base == kAbsent ? id : out.value(id).base;
      const auto maker = std::ranges::find(
          fusion.steps, root, [](const graph::Step* each) { return each->outputs[0]; });
      if (maker != fusion.steps.end()) return {static_cast<int>(maker - fusion.steps.begin())};
      const Array array = out.source(id);
      const Shape& shape = out.value(step->outputs[0]).shape;
      const auto [row, column] = row_strides({array.shape, array.strides}, shape).value();
      return {0, array.at, row, column};
    };
    epilogue.push_back({std::get<graph::Mapping>(step->params), term(step->inputs[0]),
                        step->inputs.size() > 1 ? term(step->inputs[1]) : EpilogueStep::Term{}});
  }
  return epilogue;
}

Array padded(Emitter& out, const Array& x, const graph::Window& window) {
  const int64_t padding = window.pad_before[1] + window.pad_after[1];
  if (padding == 0) return x;
  Array result = out.scratch({x.shape[0], x.shape[1], x.shape[2] + padding});
  out.emit(Fill{result.at, 0, result.elements()});
  out.copy(x, {result.at.plus(window.pad_before[1]), x.shape, result.strides});
  return result;
}

}  // namespace

void lower_recurrent(Emitter& out, const graph::Step& step) {
  const auto& params = std::get<graph::RecurrentParams>(step.params);
  Sweep sweep = first_sweep(out, step, params);
  const Array x = out.source(step.inputs[0]);
  sweep.x = out.dense(params.form == Form::kBatchFirst ? x.permuted({1, 0, 2}) : x).at;

  // Layers alternate between the output and one scratch buffer, ending on the output.
  const Array y = out.destination(step.outputs[0]);
  const std::array results{y.at, params.layers > 1 ? out.scratch(y.shape).at : Operand{}};
  for (int64_t layer = 0; layer < params.layers; ++layer) {
    const Operand result = results.at((params.layers - 1 - layer) % 2);
    for (int64_t direction = 0; direction < params.directions; ++direction) {
      sweep.backwards = direction == 1;
      sweep.y = result.plus(direction * sweep.y_stride / 2);
      emit_sweep(out, step, layer * params.directions + direction, sweep);
    }
    sweep.x = result;
  }
}

void lower_matmul(Emitter& out, const Fusion& fusion) {
  const graph::Step& step = *fusion.steps.front();
  const bool transposes = std::get<graph::MatMulParams>(step.params).transposes_result;
  const Array y = out.destination(fusion.steps.back()->outputs[0]);
  const ValueId bias = step.inputs[2];
  const bool bias_is_a_row =
      bias != kAbsent && !transposes && out.value(bias).shape == Shape{y.shape.back()};
  emit_matmul(out, out.dense_source(step.inputs[0]), step.inputs[1],
              out.dense_source(bias_is_a_row ? bias : kAbsent), transposes ? y.permuted({1, 0}) : y,
              epilogue_of(out, fusion));
  if (bias != kAbsent && !bias_is_a_row) out.map({Function::kAdd, 1}, y, out.source(bias), y);
}

void lower_conv1d(Emitter& out, const graph::Step& step) {
  const auto& [window, groups, transposed] = std::get<graph::ConvParams>(step.params);
  const Array x = padded(out, out.source(step.inputs[0]), window);
  const Array y = out.destination(step.outputs[0]);
  const auto [batch, outputs, positions] = std::array{y.shape[0], y.shape[1], y.shape[2]};
  const int64_t channels = x.shape[1] / groups;
  const int64_t taps = window.size[1];
  const int64_t position_stride = positions == 1 ? 0 : x.strides[2] * window.stride[1];
  const int64_t tap_stride = taps == 1 ? 0 : x.strides[2] * window.dilation[1];
  const Operand bias = out.dense_source(step.inputs[2]);
  if (groups == 1) {
    const Array windows{x.at,
                        {batch, positions, channels, taps},
                        {x.strides[0], position_stride, x.strides[1], tap_stride}};
    return emit_matmul(out, out.dense(windows).at, step.inputs[1], bias, y.permuted({0, 2, 1}));
  }

  // A group has too few weights to fill banks, so this multiplies elementwise and sums.
  const Shape terms{batch, groups, outputs / groups, positions, channels, taps};
  const Array windows{
      x.at,
      terms,
      {x.strides[0], channels * x.strides[1], 0, position_stride, x.strides[1], tap_stride}};
  const Array filters = row_major_array(out.dense_source(step.inputs[1]),
                                        {groups, outputs / groups, 1, channels, taps});
  const Array products = out.scratch(terms);
  out.map({Function::kMultiply}, windows, filters, products);
  const bool is_row_major = graph::is_row_major(out.value(step.outputs[0]));
  const Array sums = is_row_major ? y : out.scratch(y.shape);
  out.emit(Reduce{products.at, sums.at, y.elements(), channels * taps, false, 1});
  if (bias.given()) {
    out.map({Function::kAdd, 1}, sums, row_major_array(bias, {outputs, 1}), y);
  } else if (!is_row_major) {
    out.copy(sums, y);
  }
}

}  // namespace torch_accel::pim
