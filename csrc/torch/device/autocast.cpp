// torch.autocast("accel"), with CUDA's lists of ops. PyTorch's own wrappers would be a template
// instance for each op, so the kernels here are boxed, one for each policy.

#include <ATen/autocast_mode.h>
#include <ATen/core/dispatch/Dispatcher.h>

#include <span>

#include "torch/device/allocator.h"
#include "torch/device/device_ops.h"
#include "torch/runtime/library.h"
#include "torch/runtime/observer.h"
#include "torch/runtime/pins.h"
#include "torch/runtime/stock_scope.h"
#include "torch/trace/op_names.h"
#include "torch/trace/values.h"

namespace torch_accel::device {
namespace {

using c10::IValue;
using c10::OperatorHandle;
using torch::jit::Stack;

constexpr auto kKey = c10::DispatchKey::AutocastPrivateUse1;

trace::Tensors tensors_in(std::span<IValue> arguments) {
  return trace::tensors_in(trace::Arguments(arguments.data(), arguments.size()));
}

void cast_all(std::span<IValue> arguments, at::ScalarType type) {
  for (IValue& argument : arguments) {
    argument = trace::replace_tensors(argument, [&](const at::Tensor& tensor) {
      return at::autocast::cached_cast(type, tensor, runtime::kAccel);
    });
  }
}

// The cast of a weight has no pin, so the pin would be lost without a word.
void check_pins(const OperatorHandle& op, const trace::Tensors& tensors) {
  runtime::Pins pins = runtime::pins_of(tensors);
  pins.by_default.reset();  // The op itself still sees that one.
  const auto pin = pins.of_layer();
  if (!pin || !core::runs_partitions(*pin)) return;
  const std::string& name = op.schema().name();
  throw graph::UnmetPin(trace::bare_name(name), "", *pin, runtime::kDispatchIsUnusual);
}

void to_lower_precision(const OperatorHandle& op, std::span<IValue> arguments) {
  if (runtime::is_observed()) check_pins(op, tensors_in(arguments));
  cast_all(arguments, at::autocast::get_autocast_dtype(runtime::kAccel));
}

void to_float(const OperatorHandle& /*op*/, std::span<IValue> arguments) {
  cast_all(arguments, at::kFloat);
}

void to_widest(const OperatorHandle& /*op*/, std::span<IValue> arguments) {
  const trace::Tensors tensors = tensors_in(arguments);
  cast_all(arguments, at::autocast::prioritize(at::autocast::get_autocast_dtype(runtime::kAccel),
                                               at::TensorList(tensors), runtime::kAccel));
}

void ask_for_float(const OperatorHandle& op, std::span<IValue> arguments) {
  IValue& dtype = arguments[op.schema().argumentIndexWithName("dtype").value()];
  if (dtype.isNone() && at::autocast::is_eligible(arguments[0].toTensor(), runtime::kAccel)) {
    dtype = at::kFloat;
  }
}

void refuse_cross_entropy(const OperatorHandle& /*op*/, std::span<IValue> /*arguments*/) {
  TORCH_CHECK(false,
              "torch_accel: binary_cross_entropy and BCELoss are unsafe to autocast, because their "
              "gradients can overflow float16. Use binary_cross_entropy_with_logits or "
              "BCEWithLogitsLoss, or call it under torch.autocast(\"accel\", enabled=False).");
}

using Policy = void (*)(const OperatorHandle&, std::span<IValue>);

template <Policy Adjust>
void run_adjusted(const OperatorHandle& op, Stack* stack) {
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(kKey);
  Adjust(op, std::span(*stack).last(op.schema().arguments().size()));
  op.callBoxed(stack);
}

template <Policy Adjust>
void apply_to(std::initializer_list<const char*> names) {
  torch::Library& kernels = runtime::kernels_for(kKey);
  for (const char* name : names) {
    kernels.impl(name, torch::CppFunction::makeFromBoxedFunction<run_adjusted<Adjust>>());
  }
}

}  // namespace

// A row of PyTorch's lists is (op) or (op, overload).
#define TORCH_ACCEL_NAME(op, ...) #op __VA_OPT__("." #__VA_ARGS__),

void register_autocast() {
  // NOLINTBEGIN(bugprone-suspicious-missing-comma): the macro joins each name from parts.
  apply_to<to_lower_precision>({AT_FORALL_LOWER_PRECISION_FP(TORCH_ACCEL_NAME)});
  apply_to<to_float>({AT_FORALL_FP32(TORCH_ACCEL_NAME)});
  apply_to<ask_for_float>({AT_FORALL_FP32_SET_OPT_DTYPE(TORCH_ACCEL_NAME)});
  apply_to<to_widest>({AT_FORALL_PROMOTE(TORCH_ACCEL_NAME)});
  // NOLINTEND(bugprone-suspicious-missing-comma)
  apply_to<refuse_cross_entropy>({"binary_cross_entropy"});
  // CUDA calls another overload of these, to the same effect.
  apply_to<to_float>({"norm.Scalar", "norm.ScalarOpt_dim"});
  // On CUDA, these are cast when they reach cuDNN.
  apply_to<to_lower_precision>({"lstm.input", "lstm.data", "gru.input", "gru.data",
                                "rnn_tanh.input", "rnn_tanh.data", "rnn_relu.input",
                                "rnn_relu.data"});
  // torch.nn avoids these shortcuts under CUDA's autocast alone. They get the types in which the
  // long way ends: a product, and a layer norm.
  apply_to<to_lower_precision>({"_native_multi_head_attention"});
  apply_to<to_float>({"_transformer_encoder_layer_fwd"});
}

}  // namespace torch_accel::device
