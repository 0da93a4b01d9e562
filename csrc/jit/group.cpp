#include "jit/group.h"

#include <torch/csrc/jit/runtime/custom_operator.h>

#include "aten/guard.h"
#include "aten/guarded_call.h"
#include "jit/evaluate.h"

namespace torch_accel::jit {
namespace {

// The first tensor with elements to speak of, which tells where a call's data is.
const at::Tensor* main_input(c10::ArrayRef<c10::IValue> values) {
  for (const c10::IValue& value : values) {
    const at::Tensor* found = nullptr;
    if (value.isTensor() && value.toTensor().defined() && value.toTensor().dim() > 0)
      found = &value.toTensor();
    if (value.isList()) found = main_input(value.toListRef());
    if (value.isTuple()) found = main_input(value.toTupleRef().elements());
    if (found != nullptr) return found;
  }
  return nullptr;
}

// Instances of a class share their graph, so one group sees many weights, shapes and devices.
class Group {
 public:
  explicit Group(const std::shared_ptr<torch::jit::Graph>& graph)
      : input_count_(graph->inputs().size()),
        output_count_(graph->outputs().size()),
        call_({"a TorchScript group", aten::GuardedCall::Kind::kFusionGroup,
               anchors_in(graph->block()), Evaluator(graph)}) {}

  void run(torch::jit::Stack& stack) const {
    const auto inputs = torch::jit::last(stack, input_count_);
    std::optional<aten::Values> results;
    if (const at::Tensor* input = main_input(inputs);
        input != nullptr && call_.may_use_engines(input->is_privateuseone())) {
      results =
          refusal_.unless_repeated(aten::summarize(*input), [&] { return call_.run(inputs); });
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
  aten::RecentRefusal refusal_;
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
