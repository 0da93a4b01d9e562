// Norms that use their input's own statistics, and softmax.

#include "engines/texture/lower.h"
#include "graph/inference.h"

namespace torch_accel::texture {
namespace {

using graph::kAbsent;
using graph::ValueId;
using Kind = Normalization::Kind;

Axes roles_along(int64_t axis, const graph::Value& value) {
  graph::require(!value.shape.empty() && value.shape.size() <= Axes().size(),
                 "a value has no axes, or more than four");
  return roles_around(axis, value.shape.size());
}

// How many channels of an image share their statistics. Zero if it is the last axis that does, and
// that can be the channels.
int64_t group_channels(const Emitter& out, ValueId x, int64_t length) {
  const graph::Shape& shape = out.graph()[x].shape;
  const bool is_last_axis = !shape.empty() && length == shape.back();
  if (is_last_axis && (shape.size() < 3 || out.channel_axis(out.source(x)) != 1)) return 0;
  const int64_t plane = shape.size() < 2 ? 0 : core::product(std::span(shape).subspan(2));
  const bool is_grouped = plane > 0 && length % plane == 0 && shape[1] % (length / plane) == 0;
  graph::require(is_grouped || is_last_axis, "the norm is over unusual axes");
  return is_grouped ? length / plane : 0;
}

// Whether it is absent, or a weight with one number for each channel.
bool is_channel_term(const Emitter& out, ValueId id, const graph::Value& result,
                     const Axes& roles) {
  if (id == kAbsent) return true;
  const graph::Value& term = out.graph()[id];
  const int64_t axis = roles[kChannel] + std::ssize(term.shape) - std::ssize(result.shape);
  const int64_t channels = result.shape[roles[kChannel]];
  return out.graph().is_input(id) && axis >= 0 && term.shape[axis] == channels &&
         term.elements() == channels;
}

}  // namespace

void lower_normalization(Emitter& out, const graph::Step& step) {
  const ValueId id = step.outputs[0];
  const graph::Value& result = out.graph()[id];
  if (const auto* softmax = std::get_if<graph::SoftmaxParams>(&step.params)) {
    const Axes roles = roles_along(softmax->axis, result);
    const View x = out.read(step.inputs[0], roles);
    return out.add({step.name,
                    Normalization{softmax->logarithmic ? Kind::kLogSoftmax : Kind::kSoftmax}, x,
                    out.write(id, form_of(result, roles))});
  }

  const auto& params = std::get<graph::NormParams>(step.params);
  const Normalization work{params.centers ? Kind::kStandard : Kind::kRootMeanSquare,
                           static_cast<float>(params.epsilon),
                           group_channels(out, step.inputs[0], params.length)};
  const Axes roles =
      roles_along(work.group_channels > 0 ? 1 : std::ssize(result.shape) - 1, result);
  const Form form = form_of(result, roles);
  Command command{step.name, work, out.read(step.inputs[0], roles), {}};
  const ValueId weight = step.inputs[1];
  const ValueId bias = step.inputs[2];
  if (is_channel_term(out, weight, result, roles) && is_channel_term(out, bias, result, roles)) {
    command.epilogue.terms.values[ChannelTerms::kNormWeight] = weight;
    command.epilogue.terms.values[ChannelTerms::kNormBias] = bias;
  } else {
    using enum graph::Function;
    for (const auto& [term, function] : {std::pair(weight, kMultiply), std::pair(bias, kAdd)}) {
      if (term == kAbsent) continue;
      command.y = out.write_temporary(id, form.shape);
      out.add(command);
      const View operand =
          out.read(broadcast(out, term, result.shape), roles, Emitter::Reader::kElementwise);
      command = {step.name,
                 Elementwise{},
                 command.y,
                 {},
                 {.combination = graph::Mapping{function, 1}, .operand = operand}};
    }
  }
  command.y = out.write(id, form);
  out.add(std::move(command));
}

}  // namespace torch_accel::texture
