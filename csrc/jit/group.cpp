#include "jit/group.h"

#include <torch/csrc/jit/runtime/custom_operator.h>

#include "aten/guarded_call.h"
#include "jit/evaluate.h"

namespace torch_accel::jit {
namespace {

constexpr size_t kMostPlansPerGroup = 64;

bool holds_device_tensor(const c10::IValue& value) {
  if (value.isTensor()) return value.toTensor().is_privateuseone();
  if (value.isList()) return std::ranges::any_of(value.toListRef(), holds_device_tensor);
  return value.isTuple() && std::ranges::any_of(value.toTupleRef().elements(), holds_device_tensor);
}

// Instances of a class share their graph, so one group sees many weights, shapes and devices.
class Group {
 public:
  explicit Group(const std::shared_ptr<torch::jit::Graph>& graph)
      : input_count_(graph->inputs().size()),
        output_count_(graph->outputs().size()),
        call_({.name = "a TorchScript group",
               .anchors = anchors_in(graph->block()),
               .trace = Evaluator(graph),
               .most_plans = kMostPlansPerGroup,
               .is_fusion_group = true}) {}

  void run(torch::jit::Stack& stack) const {
    const auto inputs = torch::jit::last(stack, input_count_);
    std::optional<aten::Values> results;
    if (call_.may_use_engines(std::ranges::any_of(inputs, holds_device_tensor))) {
      results = call_.run(inputs);
    }
    torch::jit::drop(stack, input_count_);
    stack.emplace_back(results.has_value());
    if (results) {
      std::ranges::move(*results, std::back_inserter(stack));
    } else {
      stack.resize(stack.size() + output_count_);
    }
  }

 private:
  size_t input_count_;
  size_t output_count_;
  aten::GuardedCall call_;
};

torch::jit::Operation make_operation(const Node* node) {
  return [group = std::make_shared<const Group>(node->g(c10::attr::Subgraph))](
             torch::jit::Stack& stack) { group->run(stack); };
}

}  // namespace

c10::Symbol group_symbol() { return c10::Symbol::fromQualString("accel::FusionGroup"); }

void register_group_operator() {
  // Conservative, because a result may be one of the inputs.
  torch::jit::registerOperator(
      torch::jit::Operator(group_symbol(), make_operation, c10::AliasAnalysisKind::CONSERVATIVE));
}

}  // namespace torch_accel::jit
