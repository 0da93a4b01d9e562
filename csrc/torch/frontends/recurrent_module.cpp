#include "torch/frontends/recurrent_module.h"

#include "torch/trace/op_table.h"

namespace torch_accel::frontends {
namespace {

using c10::IValue;
using graph::Cell;
using graph::require;
using trace::Arguments;
using trace::Tracer;
using trace::Values;

constexpr std::array<std::string_view, 4> kOpNames{"lstm", "gru", "rnn_tanh", "rnn_relu"};
constexpr size_t kFirstSetting = 3;

IValue pair_of(const IValue& first, const IValue& second) {
  return c10::ivalue::Tuple::create(first, second);
}

// The state that the op takes: zeros if none was given, and with a batch axis.
IValue batched_state(Tracer& tracer, Arguments in, const std::vector<graph::Shape>& shapes,
                     bool is_batched) {
  trace::Tensors states;
  for (const graph::Shape& shape : shapes) {
    const IValue& given = in[1 + states.size()];
    if (given.isNone()) {
      states.push_back(trace::find_op("new_zeros")
                           .value()(tracer, {in[0], shape, {}, {}, {}, {}})[0]
                           .toTensor());
    } else {
      states.push_back(is_batched ? given.toTensor()
                                  : given.toTensor().unsqueeze(std::ssize(shape) - 2));
    }
    require(states.back().sizes() == shape, "the state has the wrong shape");
  }
  return states.size() == 1 ? IValue(states.front()) : IValue(states);
}

// What `forward` returns of the op's state.
IValue returned_state(Arguments states, bool is_batched) {
  const auto unbatched = [&](const IValue& state) {
    return is_batched ? state : state.toTensor().squeeze(-2);
  };
  return states.size() == 1 ? unbatched(states[0])
                            : pair_of(unbatched(states[0]), unbatched(states[1]));
}

Values trace_cell(Tracer& tracer, Cell cell, Arguments in) {
  const bool is_batched = in[0].toTensor().dim() == 2;
  const at::Tensor x = is_batched ? in[0].toTensor() : in[0].toTensor().unsqueeze(0);
  const std::vector shapes(cell == Cell::kLstm ? 2 : 1, graph::Shape{x.size(0), in[7].toInt()});
  const auto op =
      trace::find_op(core::concat(kOpNames.at(static_cast<size_t>(cell)), "_cell")).value();
  const IValue state = batched_state(tracer, in, shapes, is_batched);
  return {returned_state(op(tracer, {x, state, in[3], in[4], in[5], in[6]}), is_batched)};
}

Values trace_layers(Tracer& tracer, Cell cell, Arguments in) {
  const Arguments settings = in.slice(kFirstSetting, 6);
  const auto [inputs, hidden, projected] =
      std::array{in[9].toInt(), in[10].toInt(), in[11].toInt()};
  const int64_t batch_axis = settings[5].toBool() ? 0 : 1;
  const bool is_batched = in[0].toTensor().dim() == 3;
  const at::Tensor x = is_batched ? in[0].toTensor() : in[0].toTensor().unsqueeze(batch_axis);
  require(x.size(-1) == inputs, "the input has the wrong size");

  const int64_t sweeps = settings[1].toInt() * (settings[4].toBool() ? 2 : 1);
  std::vector<graph::Shape> shapes{
      {sweeps, x.size(batch_axis), projected > 0 ? projected : hidden}};
  if (cell == Cell::kLstm) shapes.push_back({sweeps, x.size(batch_axis), hidden});
  Values arguments{x, batched_state(tracer, in, shapes, is_batched),
                   trace::tensors_in(in.slice(12))};
  arguments.insert(arguments.end(), settings.begin(), settings.end());
  const Values results =
      trace::find_op(kOpNames.at(static_cast<size_t>(cell)), "input").value()(tracer, arguments);
  return {pair_of(is_batched ? results[0] : results[0].toTensor().squeeze(batch_axis),
                  returned_state(Arguments(results).slice(1), is_batched))};
}

const runtime::GuardedCall* make_call(Cell cell, bool is_cell) {
  return new runtime::GuardedCall({"a recurrent module",
                                   runtime::Source::Kind::kRecurrentModule,
                                   {graph::Op::kRecurrent},
                                   [=](Tracer& tracer, const Values& in) {
                                     return (is_cell ? trace_cell : trace_layers)(tracer, cell, in);
                                   }});
}

}  // namespace

const runtime::GuardedCall& recurrent_module(Cell cell, bool is_cell) {
  static const auto all = [] {
    std::array<const runtime::GuardedCall*, 2 * kOpNames.size()> made{};
    for (size_t i = 0; i < made.size(); ++i)
      made.at(i) = make_call(static_cast<Cell>(i / 2), i % 2 == 1);
    return made;
  }();
  return *all.at(2 * static_cast<size_t>(cell) + static_cast<size_t>(is_cell));
}

}  // namespace torch_accel::frontends
