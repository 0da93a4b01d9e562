#include "texture/command.h"

#include <bit>

#include "core/text.h"
#include "graph/packs.h"
#include "opencl/transfer.h"
#include "texture/weights.h"

namespace torch_accel::texture {
namespace {

using graph::kAbsent;
using graph::Op;
using graph::ValueId;

arguments::Slide slide(const graph::Window& window, size_t axis) {
  // Unused at size 1, where it could overflow the kernel's products.
  const int64_t dilation = window.size[axis] == 1 ? 1 : window.dilation[axis];
  return {static_cast<int>(window.size[axis]), static_cast<int>(window.stride[axis]),
          static_cast<int>(dilation), static_cast<int>(window.pad_before[axis])};
}

const opencl::Mem* as_mem(const std::shared_ptr<const void>& pack) {
  return static_cast<const opencl::Mem*>(pack.get());
}

}  // namespace

Operands::Operands(const graph::Node& node) : source(node.head().inputs[0]) {
  ValueId running = source;
  for (const graph::Step& step : node.steps) {
    const auto& in = step.inputs;
    if (step.op == Op::kConv2d) {
      filter = in[1];
      if (in[2] != kAbsent) channel_terms = {in[2]};
    } else if (step.op == Op::kBatchNorm) {
      const ValueId conv_bias = channel_terms.empty() ? kAbsent : channel_terms.front();
      channel_terms = {in[4], in[3], in[1], in[2], conv_bias};
      epsilon = std::get<graph::NormParams>(step.params).epsilon;
    } else if (step.op == Op::kAdd) {
      residual = in[0] == running ? in[1] : in[0];
    } else if (step.op == Op::kRelu) {
      relu = true;
    }
    running = step.outputs[0];
  }
}

std::vector<ValueId> Operands::textures() const {
  if (residual == kAbsent) return {source};
  return {source, residual};
}

Command::Command(Kernels& kernels, const graph::Graph& graph, const graph::Node& node)
    : kernels_(kernels),
      graph_(graph),
      head_(node.head()),
      result_(node.writes().front()),
      operands_(node) {
  if (head_.op != Op::kConv2d) return;
  const graph::Shape& x = graph[operands_.source].shape;
  tile_ = choose_tile(kernels.blocking(), kernels.device().info().compute_units,
                      {std::get<graph::ConvParams>(head_.params).window, x[1], graph[result_].shape,
                       kernels.scope_for(x) != Scope::kGlobal});
}

Command::Weights Command::weights(graph::Frame& frame) const {
  return {operands_.filter == kAbsent ? nullptr : packed_filter(frame),
          operands_.channel_terms.empty() ? nullptr : packed_affine(frame)};
}

std::shared_ptr<const void> Command::resident(const std::vector<float>& packed) const {
  const auto bytes = std::as_bytes(std::span(packed));
  std::shared_ptr<opencl::Mem> buffer = kernels_.device().buffer(bytes.size(), nullptr);
  opencl::upload(kernels_.device(), *buffer, bytes);
  return buffer;
}

std::shared_ptr<const void> Command::packed_filter(graph::Frame& frame) const {
  const ValueId& id = operands_.filter;
  const int64_t block = kernels_.blocking().block_channels();
  const auto build = [&] {
    return resident(pack_filter(frame.read_floats(id), graph_[id].shape, block, tile_.chunk));
  };
  const std::array<int64_t, 3> format{reinterpret_cast<intptr_t>(&kernels_.device()), block,
                                      tile_.chunk};
  return current_pack(frame, graph_, {{&id, 1}, graph::PackKind::kConvFilter, format, build});
}

std::shared_ptr<const void> Command::packed_affine(graph::Frame& frame) const {
  const std::vector<ValueId>& ids = operands_.channel_terms;
  const auto build = [&] {
    ChannelTerms terms{.bias = frame.read_floats(ids.back())};
    if (operands_.epsilon) {
      terms.variance = frame.read_floats(ids[0]);
      terms.mean = frame.read_floats(ids[1]);
      terms.norm_weight = frame.read_floats(ids[2]);
      terms.norm_bias = frame.read_floats(ids[3]);
      terms.epsilon = *operands_.epsilon;
    }
    return resident(fold_affine(terms, graph_[result_].shape[1]));
  };
  const std::array<int64_t, 3> format{reinterpret_cast<intptr_t>(&kernels_.device()),
                                      std::bit_cast<int64_t>(operands_.epsilon.value_or(-1.0))};
  return current_pack(frame, graph_, {ids, graph::PackKind::kChannelAffine, format, build});
}

void Command::enqueue(const Weights& weights, Textures& textures) const {
  const Texture& y = textures[result_] = kernels_.borrow(graph_[result_].shape);
  const Texture& x = textures.at(operands_.source);
  const bool is_conv = head_.op == Op::kConv2d;
  const bool is_pool = head_.op == Op::kMaxPool2d || head_.op == Op::kAvgPool2d ||
                       head_.op == Op::kAdaptiveAvgPool2d;
  if (is_pool) return enqueue_pool(x, y);

  const bool adds = operands_.residual != kAbsent;
  const Texture no_residual;
  const arguments::Epilogue epilogue{static_cast<int>(weights.affine != nullptr),
                                     static_cast<int>(adds), static_cast<int>(operands_.relu)};
  Launch launch(kernels_, is_conv ? "conv2d" : "elementwise");
  launch.source(x).destination(y).value(epilogue).buffer(as_mem(weights.affine));
  launch.source(adds ? textures.at(operands_.residual) : no_residual);
  if (!is_conv) return launch.enqueue_runs(y.texels);

  const graph::Window& window = std::get<graph::ConvParams>(head_.params).window;
  launch.buffer(as_mem(weights.filter))
      .value(slide(window, 0))
      .value(slide(window, 1))
      .value(tile_)
      .enqueue(conv_work_items(kernels_.blocking(), graph_[result_].shape, tile_));
}

void Command::enqueue_pool(const Texture& x, const Texture& y) const {
  const bool adaptive = head_.op == Op::kAdaptiveAvgPool2d;
  const auto params = adaptive ? graph::PoolParams{} : std::get<graph::PoolParams>(head_.params);
  const arguments::Pooling pooling{
      static_cast<int>(head_.op == Op::kMaxPool2d), static_cast<int>(adaptive),
      static_cast<int>(params.count_include_pad), static_cast<int>(params.divisor.value_or(0))};
  Launch(kernels_, "pool2d")
      .source(x)
      .destination(y)
      .value(pooling)
      .value(slide(params.window, 0))
      .value(slide(params.window, 1))
      .enqueue_runs(y.texels);
}

std::string Command::describe() const {
  const graph::Shape& shape = graph_[result_].shape;
  const Scope scope = kernels_.scope_for(shape);
  const auto [width, height] = extent_of(shape, scope);
  std::string text = core::concat(graph::op_name(head_.op), " -> ", core::shape_text(shape), " in ",
                                  scope_name(scope), " ", width, "x", height);
  if (head_.op != Op::kConv2d) return text;
  return core::concat(text, ", tiles of ", tile_.rows, "x", tile_.columns, " pixels and ",
                      tile_.blocks * kernels_.blocking().block_channels(), " channels");
}

}  // namespace torch_accel::texture
