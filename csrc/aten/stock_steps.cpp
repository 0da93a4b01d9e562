#include "aten/stock_steps.h"

#include <ATen/ops/adaptive_avg_pool2d.h>
#include <ATen/ops/avg_pool2d.h>
#include <ATen/ops/batch_norm.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/conv2d.h>
#include <ATen/ops/lstm.h>
#include <ATen/ops/lstm_cell.h>
#include <ATen/ops/max_pool2d.h>

namespace torch_accel::aten {
namespace {

using graph::Op;
using Tensors = std::vector<at::Tensor>;

at::Tensor conv2d(const Tensors& in, const graph::ConvParams& params) {
  const graph::Window& window = params.window;
  at::Tensor x = in[0];
  if (window.pad_after != window.pad_before) {
    x = at::constant_pad_nd(x, {0, window.pad_after[1] - window.pad_before[1], 0,
                                window.pad_after[0] - window.pad_before[0]});
  }
  return at::conv2d(x, in[1], in[2], window.stride, at::IntArrayRef(window.pad_before),
                    window.dilation, params.groups);
}

at::Tensor pool2d(const at::Tensor& x, Op op, const graph::PoolParams& params) {
  const graph::Window& window = params.window;
  if (op == Op::kMaxPool2d) {
    return at::max_pool2d(x, window.size, window.stride, window.pad_before, window.dilation,
                          params.ceil_mode);
  }
  return at::avg_pool2d(x, window.size, window.stride, window.pad_before, params.ceil_mode,
                        params.count_include_pad, params.divisor);
}

Tensors lstm(const Tensors& in, const graph::LstmParams& params) {
  Tensors weights(in.begin() + graph::kLstmFirstWeight, in.end());
  const bool has_biases = weights.back().defined();
  std::erase_if(weights, [](const at::Tensor& weight) { return !weight.defined(); });
  auto [y, h, c] = at::lstm(in[0], {in[1], in[2]}, weights, has_biases, params.layers, 0, false,
                            params.directions == 2, params.batch_first);
  return {y, h, c};
}

Tensors run_step(const graph::Graph& graph, const graph::Step& step, const Tensors& in) {
  switch (step.op) {
    case Op::kConv2d:
      return {conv2d(in, std::get<graph::ConvParams>(step.params))};
    case Op::kBatchNorm:
      return {at::batch_norm(in[0], in[1], in[2], in[3], in[4], false, 0,
                             std::get<graph::NormParams>(step.params).epsilon, false)};
    case Op::kRelu:
      return {in[0].relu()};
    case Op::kAdd:
      return {in[0].add(in[1], std::get<graph::AddParams>(step.params).alpha)};
    case Op::kMaxPool2d:
    case Op::kAvgPool2d:
      return {pool2d(in[0], step.op, std::get<graph::PoolParams>(step.params))};
    case Op::kAdaptiveAvgPool2d:
      return {
          at::adaptive_avg_pool2d(in[0], at::IntArrayRef(graph[step.outputs[0]].shape).slice(2))};
    case Op::kLstm:
      return lstm(in, std::get<graph::LstmParams>(step.params));
    case Op::kLstmCell: {
      auto [h, c] = at::lstm_cell(in[0], {in[1], in[2]}, in[3], in[4], in[5], in[6]);
      return {h, c};
    }
  }
  return {};
}

}  // namespace

void run_stock(const graph::Graph& graph, const graph::Node& node, Tensors& values) {
  for (const graph::Step& step : node.steps) {
    Tensors inputs;
    for (const graph::ValueId id : step.inputs) {
      inputs.push_back(id == graph::kAbsent ? at::Tensor() : values[id]);
    }
    Tensors outputs = run_step(graph, step, inputs);
    for (size_t i = 0; i < step.outputs.size(); ++i) {
      values[step.outputs[i]] = std::move(outputs.at(i));
    }
    // Nothing else reads the result of a step that was fused.
    if (&step != &node.head()) values[std::prev(&step)->outputs[0]].reset();
  }
}

}  // namespace torch_accel::aten
