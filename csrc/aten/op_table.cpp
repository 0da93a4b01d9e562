#include "aten/op_table.h"

#include <array>

namespace torch_accel::aten {
namespace {

using Arguments = c10::ArrayRef<c10::IValue>;
using c10::IValue;
using graph::kAbsent;
using graph::Op;
using graph::require;
using graph::ValueId;

std::vector<ValueId> values_of(const Tracer& tracer, Arguments tensors) {
  std::vector<ValueId> ids;
  for (const IValue& tensor : tensors) ids.push_back(tracer.value_of(tensor));
  return ids;
}

Values emit(Tracer& tracer, Op op, std::vector<ValueId> inputs, const graph::Params& params = {}) {
  Values results;
  for (const ValueId id : tracer.builder().step(op, std::move(inputs), params)) {
    results.emplace_back(tracer.placeholder(id));
  }
  return results;
}

// ATen lets one number stand for both axes.
graph::Pair pair(const IValue& list) {
  const std::vector<int64_t> numbers = list.toIntVector();
  require(numbers.size() == 1 || numbers.size() == 2, "a window is not two-dimensional");
  return {numbers.front(), numbers.back()};
}

// input, weight, bias, stride, padding, dilation
Values conv(Tracer& tracer, Arguments in, int64_t groups) {
  const graph::Shape& filter = tracer.shape_of(in[1]);
  require(filter.size() == 4, "the conv is not two-dimensional");
  graph::Window window{{filter[2], filter[3]}, pair(in[3]), pair(in[5])};
  if (!in[4].isString()) {
    window.pad_before = window.pad_after = pair(in[4]);
  } else if (in[4].toStringRef() != "valid") {
    require(in[4].toStringRef() == "same" && window.stride == graph::Pair{1, 1},
            "the padding is invalid");
    for (const size_t axis : {0, 1}) {
      const int64_t total = window.span(axis) - 1;
      window.pad_before[axis] = total / 2;
      window.pad_after[axis] = total - total / 2;
    }
  }
  return emit(tracer, Op::kConv2d, values_of(tracer, in.slice(0, 3)),
              graph::ConvParams{window, groups});
}

// ..., groups
Values conv2d(Tracer& tracer, Arguments in) { return conv(tracer, in, in[6].toInt()); }

// ..., transposed, output_padding, groups
Values convolution(Tracer& tracer, Arguments in) {
  require(!in[6].toBool(), "the conv is transposed");
  require(pair(in[7]) == graph::Pair{0, 0}, "the conv has an output padding");
  return conv(tracer, in, in[8].toInt());
}

// input, weight, bias, mean, variance, training, momentum, eps
Values batch_norm(Tracer& tracer, Arguments in) {
  require(!in[5].toBool(), "batch_norm uses the batch's own statistics; call eval()");
  return emit(tracer, Op::kBatchNorm, values_of(tracer, in.slice(0, 5)),
              graph::NormParams{in[7].toDouble()});
}

Values relu(Tracer& tracer, Arguments in) { return emit(tracer, Op::kRelu, values_of(tracer, in)); }

Values add(Tracer& tracer, Arguments in) {
  require(in[2].isInt() || in[2].isDouble(), "add has an alpha that is not a real number");
  return emit(tracer, Op::kAdd, values_of(tracer, in.slice(0, 2)),
              graph::AddParams{in[2].toScalar().toDouble()});
}

// input, size, stride, padding
graph::Window pool_window(Arguments in) {
  const graph::Pair size = pair(in[1]);
  return {size, in[2].toListRef().empty() ? size : pair(in[2]), {1, 1}, pair(in[3]), pair(in[3])};
}

// ..., dilation, ceil_mode
Values max_pool2d(Tracer& tracer, Arguments in) {
  graph::PoolParams params{pool_window(in), in[5].toBool(), true, std::nullopt};
  params.window.dilation = pair(in[4]);
  return emit(tracer, Op::kMaxPool2d, {tracer.value_of(in[0])}, params);
}

// ..., ceil_mode, count_include_pad, divisor_override
Values avg_pool2d(Tracer& tracer, Arguments in) {
  return emit(tracer, Op::kAvgPool2d, {tracer.value_of(in[0])},
              graph::PoolParams{pool_window(in), in[4].toBool(), in[5].toBool(),
                                in[6].toOptional<int64_t>()});
}

Values adaptive_avg_pool2d(Tracer& tracer, Arguments in) {
  require(in[1].toListRef().size() == 2, "the pool is not two-dimensional");
  return {tracer.placeholder(
      tracer.builder().adaptive_avg_pool2d(tracer.value_of(in[0]), pair(in[1])))};
}

// input, p, train
Values dropout(Tracer& /*tracer*/, Arguments in) {
  require(!in[2].toBool() && in[1].toDouble() >= 0 && in[1].toDouble() <= 1,
          "dropout is active; call eval()");
  return {in[0]};
}

// input, [h, c]
std::vector<ValueId> input_and_state(const Tracer& tracer, Arguments in) {
  std::vector<ValueId> ids = values_of(tracer, in[1].toListRef());
  require(ids.size() == 2, "an LSTM's state is not a pair");
  ids.insert(ids.begin(), tracer.value_of(in[0]));
  return ids;
}

// ..., weights, has_biases, layers, dropout, train, bidirectional, batch_first
Values lstm(Tracer& tracer, Arguments in) {
  const graph::LstmParams params{in[4].toInt(), in[7].toBool() ? 2 : 1, in[8].toBool()};
  require(in[5].toDouble() == 0 || !in[6].toBool() || params.layers == 1,
          "dropout between layers is active; call eval()");
  const std::vector<ValueId> weights = values_of(tracer, in[2].toListRef());
  const int64_t per_sweep = in[3].toBool() ? 4 : 2;
  require(params.layers > 0 && params.layers <= std::ssize(weights) &&
              std::ssize(weights) == params.layers * params.directions * per_sweep,
          "the LSTM has a projection");
  std::vector<ValueId> ids = input_and_state(tracer, in);
  for (auto first = weights.begin(); first != weights.end(); first += per_sweep) {
    ids.insert(ids.end(), first, first + per_sweep);
    ids.insert(ids.end(), graph::kLstmWeightsPerSweep - per_sweep, kAbsent);
  }
  return emit(tracer, Op::kLstm, std::move(ids), params);
}

// ..., w_ih, w_hh, b_ih, b_hh
Values lstm_cell(Tracer& tracer, Arguments in) {
  std::vector<ValueId> ids = input_and_state(tracer, in);
  std::ranges::copy(values_of(tracer, in.slice(2)), std::back_inserter(ids));
  return emit(tracer, Op::kLstmCell, std::move(ids));
}

constexpr auto kRows = std::to_array<OpRow>({
    {"aten::conv2d", Op::kConv2d, conv2d},
    {"aten::conv2d.padding", Op::kConv2d, conv2d},
    {"aten::_convolution_mode", Op::kConv2d, conv2d},
    {"aten::convolution", Op::kConv2d, convolution},
    {"aten::_convolution", Op::kConv2d, convolution},
    {"aten::_convolution.deprecated", Op::kConv2d, convolution},
    {"aten::batch_norm", Op::kBatchNorm, batch_norm},
    {"aten::relu", Op::kRelu, relu},
    {"aten::relu_", Op::kRelu, relu, true},
    {"aten::add.Tensor", Op::kAdd, add},
    {"aten::add_.Tensor", Op::kAdd, add, true},
    {"aten::max_pool2d", Op::kMaxPool2d, max_pool2d},
    {"aten::avg_pool2d", Op::kAvgPool2d, avg_pool2d},
    {"aten::adaptive_avg_pool2d", Op::kAdaptiveAvgPool2d, adaptive_avg_pool2d},
    {"aten::dropout", std::nullopt, dropout},
    {"aten::dropout_", std::nullopt, dropout},
    {"aten::feature_dropout", std::nullopt, dropout},
    {"aten::lstm.input", Op::kLstm, lstm},
    {"aten::lstm_cell", Op::kLstmCell, lstm_cell},
});

}  // namespace

Values OpRow::trace(Tracer& tracer, Arguments arguments) const {
  Values results = translate(tracer, arguments);
  if (!in_place) return results;
  tracer.assign(arguments[0].toTensor(), tracer.value_of(results[0]));
  return {arguments[0]};
}

const OpRow* find_op(std::string_view name) {
  const auto* row = std::ranges::find(kRows, name, &OpRow::name);
  return row == kRows.end() ? nullptr : row;
}

}  // namespace torch_accel::aten
