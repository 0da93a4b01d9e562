#include "torch/frontends/torchscript/group.h"

#include <torch/csrc/jit/runtime/custom_operator.h>
#include <torch/csrc/jit/runtime/interpreter.h>

#include "torch/frontends/torchscript/evaluate.h"
#include "torch/frontends/torchscript/pass.h"
#include "torch/runtime/guarded_call.h"

namespace torch_accel::torchscript {
namespace {

// Instances of a class share their graph, so one group sees many weights, shapes and devices.
class Group {
 public:
  explicit Group(const std::shared_ptr<torch::jit::Graph>& graph)
      : graph_(graph),
        input_count_(graph->inputs().size()),
        output_count_(graph->outputs().size()),
        call_({"a TorchScript group", runtime::Source::Kind::kScriptRegion,
               anchors_in(graph->block()), Evaluator(graph)}) {}

  void run(torch::jit::Stack& stack) const {
    const auto inputs = torch::jit::last(stack, input_count_);
    runtime::Outcome outcome = call_.run_region(inputs);
    std::optional<trace::Values>& results = outcome.results;
    // The original nodes run after this one, where they cannot be timed.
    if (outcome.timed) results = outcome.run_stock([&] { return interpret(inputs.vec()); });
    torch::jit::drop(stack, input_count_);
    stack.emplace_back(results.has_value());
    if (results) {
      std::ranges::move(*results, std::back_inserter(stack));
    } else {
      stack.resize(stack.size() + output_count_);
    }
  }

 private:
  trace::Values interpret(trace::Values stack) const {
    std::call_once(is_compiled_, [&] {
      const std::scoped_lock lock(Evaluator::mutex());
      code_ = torch::jit::Code(graph_, "the stock ops of a group");
    });
    torch::jit::InterpreterState(code_).run(stack);
    return stack;
  }

  std::shared_ptr<torch::jit::Graph> graph_;
  size_t input_count_;
  size_t output_count_;
  runtime::GuardedCall call_;
  mutable std::once_flag is_compiled_;
  mutable torch::jit::Code code_;
};

torch::jit::Operation make_operation(const Node* node) {
  return [group = std::make_shared<const Group>(node->g(c10::attr::Subgraph))](
             torch::jit::Stack& stack) { group->run(stack); };
}

}  // namespace

c10::Symbol group_symbol() { return c10::Symbol::fromQualString("accel::FusionGroup"); }

std::string running_module() {
  // Such as "TOP(Model)::forward", then "encoder(Encoder)::forward".
  std::vector<std::string> names;
  for (const std::string& frame : torch::jit::currentModuleHierarchy()) {
    const std::string name = frame.substr(0, frame.find('('));
    if (name != frame && name != "TOP" && is_module_name(name)) names.push_back(name);
  }
  return core::join(names, ".");
}

void register_group_operator() {
  // Conservative, because a result may be one of the inputs.
  torch::jit::registerOperator(
      torch::jit::Operator(group_symbol(), make_operation, c10::AliasAnalysisKind::CONSERVATIVE));
}

}  // namespace torch_accel::torchscript
