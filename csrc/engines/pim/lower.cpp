#include "engines/pim/lower.h"

#include <limits>

namespace torch_accel::pim {
namespace {

using graph::Function;
using graph::kAbsent;
using graph::Mapping;
using graph::Op;
using graph::Shape;
using graph::Step;

constexpr Mapping kAdd{Function::kAdd, 1};
constexpr Mapping kSubtract{Function::kAdd, -1};
constexpr Mapping kMultiply{Function::kMultiply};

Mapping plus(double term) { return {Function::kAffine, 1, static_cast<float>(term)}; }

void lower_map(Emitter& out, const Step& step, Mapping mapping) {
  const Array x = out.source(step.inputs[0]);
  const Array to = out.destination(step.outputs[0]);
  if (step.inputs.size() == 1) return out.map(mapping, x, to);
  out.map(mapping, x, out.source(step.inputs[1]), to);
}

void lower_assemble(Emitter& out, const Step& step) {
  const auto& [places, background] = std::get<graph::AssembleParams>(step.params);
  const Array to = out.destination(step.outputs[0]);
  if (background) out.emit(Fill{to.at, *background, to.elements()});
  for (size_t i = 0; i < places.size(); ++i) {
    const Array piece = out.source(step.inputs[i]);
    out.copy(piece, {to.at.plus_floats(places[i].offset), piece.shape, places[i].strides});
  }
}

// The order that puts the chosen axes innermost.
Shape chosen_last(const std::vector<bool>& chosen) {
  Shape order;
  for (const bool wanted : {false, true}) {
    for (int64_t axis = 0; axis < std::ssize(chosen); ++axis) {
      if (chosen[axis] == wanted) order.push_back(axis);
    }
  }
  return order;
}

Array mapped(Emitter& out, Mapping mapping, const Array& x) {
  Array result = out.scratch(x.shape);
  out.map(mapping, x, result);
  return result;
}

// Of a row-major [rows, length], as [rows, 1].
Array row_statistic(Emitter& out, const Array& x, bool takes_max, double scale = 1) {
  Array result = out.scratch({x.shape[0], 1});
  out.emit(Reduce{x.at, result.at, x.shape[0], x.shape[1], takes_max, scale});
  return result;
}

void lower_reduce(Emitter& out, const Step& step) {
  using Kind = graph::ReduceParams::Kind;
  const auto& params = std::get<graph::ReduceParams>(step.params);
  Array x = out.dense(out.source(step.inputs[0]).permuted(chosen_last(params.axes)));
  const Array to = out.destination(step.outputs[0]);
  const int64_t length = x.elements() / to.elements();
  if (params.kind == Kind::kEuclidean) x = mapped(out, {Function::kSquare}, x);
  out.emit(Reduce{x.at, to.at, to.elements(), length, params.kind == Kind::kMax,
                  params.kind == Kind::kMean ? 1.0 / static_cast<double>(length) : 1});
  if (params.kind == Kind::kEuclidean) out.map({Function::kSqrt}, to, to);
}

void lower_softmax(Emitter& out, const Step& step) {
  const auto& [axis, logarithmic] = std::get<graph::SoftmaxParams>(step.params);
  const Array to = out.destination(step.outputs[0]);
  std::vector<bool> chosen(to.shape.size());
  chosen[axis] = true;
  const Array source = out.dense(out.source(step.inputs[0]).permuted(chosen_last(chosen)));
  const Array x = row_major_array(source.at, {to.elements() / to.shape[axis], to.shape[axis]});

  const Array result = out.scratch(x.shape);
  out.map(kSubtract, x, row_statistic(out, x, true), result);
  const Array powers = mapped(out, {Function::kExp}, result);
  const Array total = row_statistic(out, powers, false);
  if (logarithmic) {
    out.map(kSubtract, result, mapped(out, {Function::kLog, 1}, total), result);
  } else {
    out.map({Function::kDivide}, powers, total, result);
  }
  out.copy(row_major_array(result.at, source.shape), to.permuted(chosen_last(chosen)));
}

void lower_normalize(Emitter& out, const Step& step) {
  const auto& params = std::get<graph::NormParams>(step.params);
  const Array to = out.destination(step.outputs[0]);
  const Array rows = row_major_array(to.at, {to.elements() / params.length, params.length});
  const double share = 1.0 / static_cast<double>(params.length);
  Array x = row_major_array(out.dense_source(step.inputs[0]), rows.shape);
  if (params.centers) {
    out.map(kSubtract, x, row_statistic(out, x, false, share), rows);
    x = rows;
  }
  // The sum is a float before it is divided, so that it overflows where ATen's does.
  const Array scale = row_statistic(out, mapped(out, {Function::kSquare}, x), false);
  out.map({Function::kAffine, static_cast<float>(share), static_cast<float>(params.epsilon)}, scale,
          scale);
  out.map({Function::kRsqrt}, scale, scale);
  out.map(kMultiply, x, scale, rows);
  if (step.inputs[1] != kAbsent) out.map(kMultiply, to, out.source(step.inputs[1]), to);
  if (step.inputs[2] != kAbsent) out.map(kAdd, to, out.source(step.inputs[2]), to);
}

void lower_batch_norm(Emitter& out, const Step& step) {
  const Array to = out.destination(step.outputs[0]);
  Shape channels(to.shape.size() - 1, 1);
  channels[0] = to.shape[1];
  const auto term = [&](size_t index) {
    return row_major_array(out.dense_source(step.inputs[index]), channels);
  };
  const Array scale = mapped(out, plus(std::get<graph::NormParams>(step.params).epsilon), term(4));
  out.map({Function::kRsqrt}, scale, scale);
  if (step.inputs[1] != kAbsent) out.map(kMultiply, scale, term(1), scale);
  out.map(kSubtract, out.source(step.inputs[0]), term(3), to);
  out.map(kMultiply, to, scale, to);
  if (step.inputs[2] != kAbsent) out.map(kAdd, to, term(2), to);
}

void lower_step(Emitter& out, const Step& step) {
  switch (step.op) {
    case Op::kRecurrent:
      return lower_recurrent(out, step);
    case Op::kMatMul:
      return lower_matmul(out, step);
    case Op::kConv1d:
      return lower_conv1d(out, step);
    case Op::kMap:
      return lower_map(out, step, std::get<Mapping>(step.params));
    case Op::kAssemble:
      return lower_assemble(out, step);
    case Op::kReduce:
      return lower_reduce(out, step);
    case Op::kSoftmax:
      return lower_softmax(out, step);
    case Op::kNormalize:
      return lower_normalize(out, step);
    case Op::kBatchNorm:
      return lower_batch_norm(out, step);
    default:
      throw std::logic_error("pim was given an op that it does not implement: " + step.name);
  }
}

}  // namespace

Program lower(const graph::Graph& graph, const graph::Partition& partition) {
  Emitter out(graph, partition);
  for (const graph::Node& node : partition.nodes) {
    for (const Step& step : node.steps) {
      out.begin(step);
      lower_step(out, step);
      out.end();
    }
  }
  return std::move(out).finish();
}

}  // namespace torch_accel::pim
