#include "aten/lazy_backward.h"

#include <ATen/EmptyTensor.h>
#include <ATen/SavedTensorHooks.h>
#include <c10/core/InferenceMode.h>
#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/autograd/custom_function.h>
#include <torch/csrc/autograd/graph_task.h>

#include "aten/stock_scope.h"

namespace torch_accel::aten {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

// Each wasted forward pass buys this many stock calls, which bounds what training loses.
constexpr int64_t kStockCallsPerRecomputation = 512;
// A check of the gradients now and then is not training.
constexpr int64_t kFreeBackwardPasses = 2;
constexpr size_t kMostLayers = 4096;

struct Layer {
  explicit Layer(const at::Tensor& tensor) : weight(tensor.getIntrusivePtr()) {}

  // Weak, but it stops the address from being reused.
  c10::weak_intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl> weight;
  std::atomic<int> latest_pass{-1};
  std::atomic<int64_t> passes{0};
  std::atomic<int64_t> stock_calls_owed{0};
};

std::shared_ptr<Layer> layer_of(const at::Tensor& weight) {
  static auto* layers = new core::LruCache<Layer>(kMostLayers);
  const core::Key key{reinterpret_cast<intptr_t>(weight.unsafeGetTensorImpl())};
  auto found = layers->find(key);
  return found ? found : layers->insert(key, std::make_shared<Layer>(weight));
}

struct Recipe : torch::CustomClassHolder {
  Recipe(c10::OperatorHandle handle, Values values, std::shared_ptr<Layer> owner)
      : op(std::move(handle)), arguments(std::move(values)), layer(std::move(owner)) {}

  c10::OperatorHandle op;
  Values arguments;  // Their tensors are stand-ins; autograd holds the real ones.
  std::shared_ptr<Layer> layer;
};

struct Forward {
  c10::intrusive_ptr<Recipe> recipe;
  Values results;
};

struct RecurrentOnPim : torch::autograd::Function<RecurrentOnPim> {
  static variable_list forward(AutogradContext* context, at::TensorList inputs, Forward* done) {
    context->set_materialize_grads(false);
    context->save_for_backward(inputs.vec());
    context->saved_data["recipe"] = c10::IValue::make_capsule(done->recipe);
    return trace::tensors_in(std::exchange(done->results, {}));
  }

  static variable_list backward(AutogradContext* context, const variable_list& output_gradients) {
    const auto recipe =
        c10::static_intrusive_pointer_cast<Recipe>(context->saved_data["recipe"].toCapsule());
    Layer& layer = *recipe->layer;
    const int pass = torch::autograd::get_current_graph_task_id();
    if (layer.latest_pass.exchange(pass) != pass) ++layer.passes;
    if (layer.passes > kFreeBackwardPasses) layer.stock_calls_owed += kStockCallsPerRecomputation;

    const bool differentiable = c10::GradMode::is_enabled();
    const c10::InferenceMode no_inference(false);
    const c10::AutoGradMode with_gradients(true);
    const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
    // Aliases stop the gradients at this op's edge, and keep them linked for a second derivative.
    variable_list inputs = context->get_saved_variables();
    for (at::Tensor& input : inputs) input = input.alias();
    auto next = inputs.begin();
    Values stack = trace::replace_all_tensors(recipe->arguments,
                                              [&](const at::Tensor& /*old*/) { return *next++; });
    {
      const StockScope stock;
      recipe->op.callBoxed(stack);
    }

    variable_list outputs;
    variable_list seeds;
    for (size_t i = 0; i < stack.size(); ++i) {
      if (!output_gradients[i].defined() || !stack[i].toTensor().requires_grad()) continue;
      outputs.push_back(stack[i].toTensor());
      seeds.push_back(output_gradients[i]);
    }
    variable_list gradients(inputs.size() + 1);
    variable_list wanted;
    std::ranges::copy_if(inputs, std::back_inserter(wanted),
                         [](const at::Tensor& t) { return t.requires_grad(); });
    if (outputs.empty()) return gradients;
    const variable_list found =
        torch::autograd::grad(outputs, wanted, seeds, differentiable, differentiable, true);
    auto gradient = found.begin();
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (inputs[i].requires_grad()) gradients[i] = *gradient++;
    }
    return gradients;
  }
};

}  // namespace

std::optional<Values> run_with_lazy_backward(const c10::OperatorHandle& op, Arguments arguments,
                                             size_t first_weight, bool is_pinned,
                                             c10::function_ref<std::optional<Values>()> fast) {
  const trace::Tensors weights = trace::tensors_in(arguments.slice(first_weight, 1));
  if (weights.empty()) return std::nullopt;
  const at::Tensor& weight = weights.front();
  // Checkpointing expects each run to save the same tensors. A computed weight names no layer.
  if (at::SavedTensorDefaultHooks::get_hooks() || !weight.is_leaf()) return std::nullopt;
  std::shared_ptr<Layer> layer = layer_of(weight);
  if (layer->stock_calls_owed > 0 && !is_pinned) {
    --layer->stock_calls_owed;
    return std::nullopt;
  }

  static const auto* stand_in = new at::Tensor(at::detail::empty_meta({0}, at::kFloat));
  trace::Tensors inputs;
  Values skeleton = trace::replace_all_tensors(arguments, [&](const at::Tensor& tensor) {
    inputs.push_back(tensor);
    return *stand_in;
  });
  // Autograd cannot save these; stock knows whether it has to.
  if (std::ranges::any_of(inputs, [](const at::Tensor& t) { return t.is_inference(); }))
    return std::nullopt;
  std::optional<Values> results;
  {
    const c10::AutoGradMode no_gradients(false);
    results = fast();
  }
  if (!results) return std::nullopt;
  // Stock saves only what it needs, so a script may change the rest before its backward pass.
  const size_t activations = trace::tensors_in(arguments.slice(0, first_weight)).size();
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (i < activations || inputs[i].dim() == 1) inputs[i] = inputs[i].clone();
  }
  Forward done{c10::make_intrusive<Recipe>(op, std::move(skeleton), std::move(layer)),
               std::move(*results)};
  const variable_list outputs = RecurrentOnPim::apply(at::TensorList(inputs), &done);
  return Values(outputs.begin(), outputs.end());
}

}  // namespace torch_accel::aten
