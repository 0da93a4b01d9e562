// Convs and linear layers.

#include <numeric>

#include "core/arithmetic.h"
#include "engines/texture/lower.h"
#include "graph/inference.h"

namespace torch_accel::texture {
namespace {

using graph::require;

// Each is a launch.
constexpr int64_t kMostPhases = 256;

// As the GPU family reads it: [slice of outputs][window row][window column][input].
Axes filter_shape(const ConvProblem& problem) {
  const int64_t inputs = problem.group_inputs();
  return {slices_of(problem.output), kTexelLanes * problem.window.size[0], problem.window.size[1],
          problem.is_depthwise() ? 1 : core::round_up(inputs, kTexelLanes)};
}

void add_conv(Emitter& out, Command command, Conv conv, graph::ValueId filter) {
  conv.problem.input = command.x.shape;
  conv.problem.output = command.y.shape;
  require_small_window(conv.problem.window, conv.problem.output);
  conv.filter = out.add(Slot::Kind::kFilter, filter_shape(conv.problem), filter);
  command.work = conv;
  out.add(std::move(command));
}

// Of a transposed conv along one axis, the outputs `phase`, `phase + stride` and so on are an
// ordinary conv over some of the taps, taken backwards.
struct Phase {
  Phase(const graph::Window& window, size_t axis, int64_t phase) {
    const int64_t stride = window.stride[axis];
    const int64_t common = std::gcd(stride, window.dilation[axis]);
    tap_step = stride / common;
    dilation = window.dilation[axis] / common;
    for (int64_t tap = 0; tap < window.size[axis]; ++tap) {
      const int64_t distance = phase + window.pad_before[axis] - tap * window.dilation[axis];
      if (distance % stride != 0) continue;
      ++taps;
      last_tap = tap;
      pad = -distance / stride;
    }
  }

  int64_t taps = 0;
  int64_t last_tap = 0;
  int64_t tap_step;
  int64_t dilation;
  int64_t pad = 0;
};

void add_transposed(Emitter& out, const Command& whole, const graph::ConvParams& params,
                    graph::ValueId filter) {
  const graph::Window& window = params.window;
  const int64_t phase_rows = std::min(window.stride[0], whole.y.shape[kRow]);
  const int64_t phase_columns = std::min(window.stride[1], whole.y.shape[kColumn]);
  const int64_t phases = phase_rows * phase_columns;
  require(phases <= kMostPhases, "the strides of the transposed conv multiply to more than ",
          kMostPhases);
  require_small_window(window, whole.x.shape);
  const int64_t taps = window.size[0] * window.size[1];
  const int64_t per_input = whole.y.shape[kChannel] / params.groups * taps;
  const int64_t per_group = whole.x.shape[kChannel] / params.groups * per_input;
  for (int64_t phase = 0; phase < phases; ++phase) {
    const auto part_of = [&](const View& view) {
      return view.every(kRow, phase / phase_columns, window.stride[0])
          .every(kColumn, phase % phase_columns, window.stride[1]);
    };
    Command part = whole;
    part.y = part_of(whole.y);
    if (part.epilogue.combination) part.epilogue.operand = part_of(whole.epilogue.operand);
    const Phase down(window, 0, phase / phase_columns);
    const Phase across(window, 1, phase % phase_columns);
    if (down.taps == 0 || across.taps == 0) {
      part.x = {};  // No input reaches these outputs, so they are the epilogue of zero.
      out.add(std::move(part));
      continue;
    }
    const graph::Window own{
        {down.taps, across.taps}, {1, 1}, {down.dilation, across.dilation}, {down.pad, across.pad}};
    const FilterLayout layout{down.last_tap * window.size[1] + across.last_tap,
                              per_group,
                              taps,
                              per_input,
                              -down.tap_step * window.size[1],
                              -across.tap_step};
    add_conv(out, std::move(part), {{{}, {}, own, params.groups}, kNoSlot, layout, phases}, filter);
  }
}

// A linear layer is a 1x1 conv. Its rows play columns, so that they share a pass over the weights.
Axes product_roles(const graph::Graph& graph, const graph::Node& node) {
  const graph::Step& step = node.head();
  const graph::Shape& result = graph[step.outputs[0]].shape;
  const size_t rank = result.size();
  require(rank <= Axes().size() && !std::get<graph::MatMulParams>(step.params).transposes_result,
          "the product is not a linear layer on at most four axes");
  require(rank == 2 || !has_channel_terms(node),
          "the linear layer is followed by terms along another axis");
  const graph::ValueId bias = step.inputs[2];
  require(bias == graph::kAbsent || graph[bias].shape == graph::Shape{result.back()},
          "the bias is not a vector");
  return rank == 2 ? Axes{kNoAxis, 1, kNoAxis, 0} : roles_around(std::ssize(result) - 1, rank);
}

}  // namespace

void lower_layer(Emitter& out, const graph::Node& node) {
  const graph::Graph& graph = out.graph();
  const graph::Step& step = node.head();
  const graph::ValueId filter = step.inputs[1];
  const graph::ValueId result = node.writes().front();
  require_weight(graph, filter);
  require_weight(graph, step.inputs[2]);
  const bool is_conv = graph::is_conv(step.op);
  const auto params = is_conv ? std::get<graph::ConvParams>(step.params) : graph::ConvParams{};
  const Axes roles = is_conv ? usual_roles(graph[result].shape.size()) : product_roles(graph, node);

  Command command{step.name, Elementwise{}, out.read(step.inputs[0], roles), {}};
  command.epilogue =
      lower_epilogue(graph, node, 1, [&](graph::ValueId id) { return out.read(id, roles); });
  command.epilogue.terms.values[ChannelTerms::kBias] = step.inputs[2];
  command.y = out.write(result, form_of(graph[result], roles));
  if (params.transposed) return add_transposed(out, command, params, filter);

  const auto [height, width] = params.window.size;
  const int64_t per_output = command.x.shape[kChannel] / params.groups * height * width;
  const int64_t per_group = command.y.shape[kChannel] / params.groups * per_output;
  const FilterLayout layout{0, per_group, per_output, height * width, width, 1};
  add_conv(out, std::move(command), {{{}, {}, params.window, params.groups}, kNoSlot, layout},
           filter);
}

}  // namespace torch_accel::texture
