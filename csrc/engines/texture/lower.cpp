#include "engines/texture/lower.h"

#include <algorithm>

#include "graph/inference.h"

namespace torch_accel::texture {
namespace {

using graph::kAbsent;
using graph::Op;
using graph::require;
using graph::Step;
using graph::ValueId;

arguments::Pooling pooling_of(const Step& step, const Axes& output) {
  const auto* fixed = std::get_if<graph::PoolParams>(&step.params);
  const graph::PoolParams params = fixed != nullptr ? *fixed : graph::PoolParams{};
  require_small_window(params.window, output);
  const int64_t divisor = params.divisor.value_or(0);
  require(divisor >= -kMostElements && divisor <= kMostElements, "the divisor is too large");
  return {slide_of(params.window, 0),
          slide_of(params.window, 1),
          static_cast<int>(step.op == Op::kMaxPool2d || step.op == Op::kAdaptiveMaxPool2d),
          static_cast<int>(fixed == nullptr),
          static_cast<int>(params.count_include_pad),
          static_cast<int>(divisor)};
}

void lower_resampling(Emitter& out, const Step& step) {
  const graph::Value& result = out.graph()[step.outputs[0]];
  const Axes roles = roles_of(result);
  const View x = out.read(step.inputs[0], roles);
  const View y = out.write(step.outputs[0], form_of(result, roles));
  const auto* upsample = std::get_if<graph::UpsampleParams>(&step.params);
  if (upsample == nullptr) return out.add({step.name, pooling_of(step, y.shape), x, y});
  out.add({step.name, Resizing{*upsample, static_cast<int>(result.shape.size()) - 2}, x, y});
}

// The reduced axes play columns and rows. The channels stay channels unless they are reduced.
Axes reduction_roles(const graph::Shape& shape, const std::vector<bool>& is_reduced) {
  std::vector<int64_t> kept;
  std::vector<int64_t> reduced;
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    if (shape[axis] > 1 || (axis == 1 && !is_reduced[axis])) {
      (is_reduced[axis] ? reduced : kept).push_back(axis);
    }
  }
  require(reduced.size() <= 2 && kept.size() + reduced.size() <= Axes().size(),
          "the reduction has more than two axes, or its input more than four");
  Axes roles{kNoAxis, kNoAxis, kNoAxis, kNoAxis};
  std::ranges::copy(reduced, roles.end() - std::ssize(reduced));
  if (kept.empty()) return roles;
  roles[kChannel] = std::ranges::count(kept, 1) > 0 ? 1 : kept.back();
  std::erase(kept, roles[kChannel]);
  for (const int64_t axis : kept) *std::ranges::find(roles, kNoAxis) = axis;
  return roles;
}

// As an adaptive pool.
void lower_reduce(Emitter& out, const Step& step) {
  using Kind = graph::ReduceParams::Kind;
  const auto& params = std::get<graph::ReduceParams>(step.params);
  require(params.kind != Kind::kEuclidean, "the reduction is a norm");
  graph::Value result = out.graph()[step.outputs[0]];
  for (size_t axis = 0; axis < params.axes.size(); ++axis) {
    if (!params.axes[axis] || params.keeps_axes) continue;
    result.shape.insert(result.shape.begin() + axis, 1);
    result.strides.insert(result.strides.begin() + axis, 0);
  }
  const Axes roles = reduction_roles(out.graph()[step.inputs[0]].shape, params.axes);
  const View x = out.read(step.inputs[0], roles);
  const View y = out.write(step.outputs[0], form_of(result, roles));
  arguments::Pooling pooling = pooling_of(step, y.shape);
  pooling.take_max = static_cast<int>(params.kind == Kind::kMax);
  pooling.divisor = static_cast<int>(params.kind == Kind::kSum);
  out.add({step.name, pooling, x, y});
}

void lower_node(Emitter& out, const graph::Node& node) {
  const Step& head = node.head();
  if (is_anchor(head.op)) return lower_layer(out, node);
  if (is_resampling(head.op)) return lower_resampling(out, head);
  if (head.op == Op::kReduce) return lower_reduce(out, head);
  if (head.op == Op::kAssemble) return lower_assemble(out, head);
  if (head.op == Op::kNormalize || head.op == Op::kSoftmax) return lower_normalization(out, head);
  lower_elementwise(out, node);
}

}  // namespace

void require_weight(const graph::Graph& graph, ValueId id) {
  require(id == kAbsent || graph.is_input(id), "the weights are computed in the same graph");
}

void require_small_window(const graph::Window& window, const Axes& output) {
  require(window.span(0, output[kRow]) <= kMostElements &&
              window.span(1, output[kColumn]) <= kMostElements,
          "the windows span more than 2^30 positions");
}

arguments::Slide slide_of(const graph::Window& window, size_t axis) {
  // Unused at size 1, where it could overflow the kernel's products.
  const int64_t dilation = window.size[axis] == 1 ? 1 : window.dilation[axis];
  return {static_cast<int>(window.size[axis]), static_cast<int>(window.stride[axis]),
          static_cast<int>(dilation), static_cast<int>(window.pad_before[axis])};
}

Emitter::Source broadcast(const Emitter& out, ValueId id, const graph::Shape& shape) {
  Emitter::Source source = out.source(id);
  source.layout.strides = graph::broadcast_strides(source.layout, shape);
  source.layout.shape = shape;
  return source;
}

Axes roles_of(const graph::Value& value) {
  require(value.shape.size() <= Axes().size(), "a value has more than four axes");
  return usual_roles(value.shape.size());
}

Program lower(const graph::Graph& graph, std::span<const graph::Node> nodes,
              std::span<const ValueId> outputs, bool reads_in_place) {
  Emitter out(graph, outputs, reads_in_place);
  for (const graph::Node& node : nodes) {
    const ValueId result = node.writes().front();
    require(graph[result].type == graph::Type::kFloat32 || node.head().op == Op::kCompare,
            "the result is not float32");
    for (const graph::Step& step : node.steps) {
      for (const ValueId id : step.inputs) {
        require(id == kAbsent || !is_narrow(graph[id].type), "an operand is not float32");
      }
    }
    lower_node(out, node);
    out.done(result);
  }
  return std::move(out).finish();
}

}  // namespace torch_accel::texture
