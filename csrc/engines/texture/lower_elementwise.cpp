// Elementwise nodes, and the elementwise steps that follow a layer.

#include <algorithm>

#include "engines/texture/lower.h"
#include "graph/inference.h"

namespace torch_accel::texture {
namespace {

using graph::Function;
using graph::kAbsent;
using graph::Op;
using graph::Step;
using graph::ValueId;

bool is_fused_prelu(const graph::Node& node, const Step& step) {
  return &step != &node.head() && step.op == Op::kMap &&
         std::get<graph::Mapping>(step.params).function == Function::kPrelu;
}

// A node's result and its broadcast operands, all taken as [N, C, H, W] in the same way. Where
// possible, the channels are those of an operand's texels, so that it needs no conversion.
class Operands {
 public:
  Operands(Emitter& out, const graph::Node& node)
      : out_(out), id_(node.writes().front()), result_(out.graph()[id_]) {
    for (const Step& step : node.steps) {
      const bool has_terms = step.op == Op::kBatchNorm || is_fused_prelu(node, step);
      for (const ValueId id : std::span(step.inputs).first(has_terms ? 1 : step.inputs.size())) {
        if (id != kAbsent) sources_.emplace_back(id, broadcast(out, id, result_.shape));
      }
    }
    const bool may_regroup = !has_channel_terms(node);
    if (may_regroup) {
      std::vector layouts{&result_};
      for (auto& [id, source] : sources_) layouts.push_back(&source.layout);
      merge_axes(layouts);
    }
    roles_ = roles_of(result_);
    for (const auto& [id, source] : sources_) {
      const auto axis = may_regroup ? out.channel_axis(source) : std::nullopt;
      if (!axis) continue;
      roles_ = roles_around(*axis, result_.shape.size());
      break;
    }
  }

  View read(ValueId id) {
    const auto found = std::ranges::find(sources_, id, &Sources::value_type::first);
    return out_.read(found->second, roles_, Emitter::Reader::kElementwise);
  }
  View read_or(ValueId id, float constant) {
    return id == kAbsent ? View{.shape = form().shape, .constant = constant} : read(id);
  }
  View write() { return out_.write(id_, form()); }
  View write_temporary() { return out_.write_temporary(id_, form().shape); }

 private:
  using Sources = std::vector<std::pair<ValueId, Emitter::Source>>;

  [[nodiscard]] Form form() const { return form_of(result_, roles_); }

  Emitter& out_;
  ValueId id_;
  graph::Value result_;
  Sources sources_;
  Axes roles_{};
};

void lower_compare(Emitter& out, const Step& step, Operands& operands) {
  const auto& mapping = std::get<graph::Mapping>(step.params);
  const View x = operands.read(step.inputs[0]);
  const View y = operands.read_or(step.inputs.size() > 1 ? step.inputs[1] : kAbsent, mapping.a);
  out.add({step.name, Elementwise{}, x, operands.write(), {.combination = mapping, .operand = y}});
}

void lower_where(Emitter& out, const Step& step, Operands& operands) {
  const View condition = operands.read(step.inputs[0]);
  const auto masked = [&](size_t choice, float truth) {
    const View x = operands.read_or(step.inputs[1 + choice],
                                    std::get<graph::WhereParams>(step.params).constants.at(choice));
    const View y = operands.write_temporary();
    out.add({step.name,
             Elementwise{},
             x,
             y,
             {.combination = graph::Mapping{Function::kMask, truth}, .operand = condition}});
    return y;
  };
  const View yes = masked(0, 1);
  const View no = masked(1, 0);
  out.add({step.name,
           Elementwise{},
           yes,
           operands.write(),
           {.combination = graph::Mapping{Function::kAdd, 1}, .operand = no}});
}

}  // namespace

bool has_channel_terms(const graph::Node& node) {
  return std::ranges::any_of(node.steps, [&](const Step& step) {
    return step.op == Op::kBatchNorm || is_fused_prelu(node, step);
  });
}

Epilogue lower_epilogue(const graph::Graph& graph, const graph::Node& node, size_t first,
                        const std::function<View(ValueId)>& read) {
  Epilogue epilogue;
  auto& terms = epilogue.terms.values;
  for (size_t i = first; i < node.steps.size(); ++i) {
    const Step& step = node.steps[i];
    const auto& in = step.inputs;
    if (step.op == Op::kBatchNorm) {
      terms = {in[4], in[3], in[1], in[2], kAbsent, kAbsent};
      epilogue.terms.epsilon = std::get<graph::NormParams>(step.params).epsilon;
      continue;
    }
    const auto& mapping = std::get<graph::Mapping>(step.params);
    if (in.size() == 1) {
      epilogue.activation = mapping;
    } else if (is_fused_prelu(node, step)) {
      epilogue.activation = mapping;
      terms[ChannelTerms::kSlopes] = in[1];
    } else {
      // Only a plain sum follows another step, and it may have that on either side.
      const bool is_swapped = i > 0 && in[1] == node.steps[i - 1].outputs[0];
      epilogue.combination = mapping;
      epilogue.operand = read(in[is_swapped ? 0 : 1]);
    }
  }
  for (const ValueId id : terms) require_weight(graph, id);
  return epilogue;
}

void lower_elementwise(Emitter& out, const graph::Node& node) {
  const Step& head = node.head();
  Operands operands(out, node);
  if (head.op == Op::kCompare) return lower_compare(out, head, operands);
  if (head.op == Op::kWhere) return lower_where(out, head, operands);
  const View x = operands.read(head.inputs[0]);
  const Epilogue epilogue =
      lower_epilogue(out.graph(), node, 0, [&](ValueId id) { return operands.read(id); });
  out.add({head.name, Elementwise{}, x, operands.write(), epilogue});
}

}  // namespace torch_accel::texture
