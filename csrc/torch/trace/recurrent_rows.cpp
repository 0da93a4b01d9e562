// Recurrent layers and cells.

#include "torch/trace/op_table.h"

namespace torch_accel::trace {
namespace {

using c10::IValue;
using graph::Cell;
using graph::kAbsent;
using graph::Op;
using graph::require;
using graph::ValueId;
using Form = graph::RecurrentParams::Form;

// x, h, c?
std::vector<ValueId> input_and_state(Tracer& tracer, const IValue& x, const IValue& state) {
  if (state.isTensor()) return {tracer.value_of(x), tracer.value_of(state), kAbsent};
  require(state.toListRef().size() == 2, "an LSTM's state is not a pair");
  return tracer.values_of({x, state.toListRef()[0], state.toListRef()[1]});
}

// `in` is: state, weights, has_biases, layers, dropout, train, bidirectional
Values emit_layers(Tracer& tracer, const IValue& x, Arguments in, graph::RecurrentParams params) {
  params.layers = in[3].toInt();
  params.directions = in[6].toBool() ? 2 : 1;
  require(in[4].toDouble() == 0 || !in[5].toBool() || params.layers == 1,
          "dropout between layers is active; call eval()");
  const std::vector<ValueId> weights = tracer.values_of(in[1].toListRef());
  require(params.layers > 0 && params.layers <= std::ssize(weights), "the layer lacks weights");
  const int64_t sweeps = params.layers * params.directions;
  const int64_t unprojected = in[2].toBool() ? 4 : 2;
  const bool projects = std::ssize(weights) == sweeps * (unprojected + 1);
  require(projects || std::ssize(weights) == sweeps * unprojected,
          "the layer has other weights than expected");

  std::vector<ValueId> ids = input_and_state(tracer, x, in[0]);
  for (auto next = weights.begin(); next != weights.end();) {
    ids.insert(ids.end(), next, next + unprojected);
    next += unprojected;
    ids.insert(ids.end(), graph::kProjection - unprojected, kAbsent);
    ids.push_back(projects ? *next++ : kAbsent);
  }
  return tracer.emit(Op::kRecurrent, std::move(ids), params);
}

// x, ..., batch_first
template <Cell Kind>
Values layers(Tracer& tracer, Arguments in) {
  return emit_layers(tracer, in[0], in.slice(1),
                     {Kind, in[8].toBool() ? Form::kBatchFirst : Form::kStepsFirst});
}

// x, state, w_ih, w_hh, b_ih, b_hh
template <Cell Kind>
Values cell(Tracer& tracer, Arguments in) {
  std::vector<ValueId> ids = input_and_state(tracer, in[0], in[1]);
  std::ranges::copy(tracer.values_of(in.slice(2)), std::back_inserter(ids));
  ids.push_back(kAbsent);
  return tracer.emit(Op::kRecurrent, std::move(ids), graph::RecurrentParams{Kind, Form::kCell});
}

constexpr auto kRecurrentRows = std::to_array<OpRow>({
    {"lstm.input", kStrict, layers<Cell::kLstm>, Op::kRecurrent},
    {"gru.input", kStrict, layers<Cell::kGru>, Op::kRecurrent},
    {"rnn_tanh.input", kStrict, layers<Cell::kTanh>, Op::kRecurrent},
    {"rnn_relu.input", kStrict, layers<Cell::kRelu>, Op::kRecurrent},
    {"lstm_cell", kStrict, cell<Cell::kLstm>, Op::kRecurrent},
    {"gru_cell", kStrict, cell<Cell::kGru>, Op::kRecurrent},
    {"rnn_tanh_cell", kStrict, cell<Cell::kTanh>, Op::kRecurrent},
    {"rnn_relu_cell", kStrict, cell<Cell::kRelu>, Op::kRecurrent},
});

}  // namespace

std::span<const OpRow> recurrent_rows() { return kRecurrentRows; }

Values trace_packed(Tracer& tracer, Cell cell, Arguments in) {
  tracer.rename_next("packed recurrent layer");
  return emit_layers(tracer, in[0], in.slice(2), {cell, Form::kPacked, 1, 1, in[1].toIntVector()});
}

}  // namespace torch_accel::trace
