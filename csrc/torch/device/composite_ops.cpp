// Ops that an accelerator needs in a form of its own, written in terms of others.

#include <ATen/ops/empty_like.h>

#include "torch/device/cells.h"
#include "torch/device/device_ops.h"
#include "torch/device/fallback.h"
#include "torch/device/opencl_ops/dispatch.h"
#include "torch/runtime/guard.h"
#include "torch/runtime/library.h"

namespace torch_accel::device {
namespace {

using OptionalTensor = std::optional<at::Tensor>;

at::Tensor with_bias(const at::Tensor& gates, const OptionalTensor& bias) {
  return bias && bias->defined() ? gates.add(*bias) : gates;
}

// The last result of each cell is the workspace of a backward kernel. It is empty, because
// autograd differentiates these cells op by op.

std::tuple<at::Tensor, at::Tensor, at::Tensor> lstm_cell(const at::Tensor& input_gates,
                                                         const at::Tensor& hidden_gates,
                                                         const at::Tensor& c,
                                                         const OptionalTensor& input_bias,
                                                         const OptionalTensor& hidden_bias) {
  const auto [h, next_c] =
      lstm_step(with_bias(input_gates, input_bias), with_bias(hidden_gates, hidden_bias), c);
  return {h, next_c, c.new_empty({0})};
}

std::tuple<at::Tensor, at::Tensor> gru_cell(const at::Tensor& input_gates,
                                            const at::Tensor& hidden_gates, const at::Tensor& h,
                                            const OptionalTensor& input_bias,
                                            const OptionalTensor& hidden_bias) {
  return {gru_step(with_bias(input_gates, input_bias), with_bias(hidden_gates, hidden_bias), h),
          h.new_empty({0})};
}

// It has no generator argument, so its CPU kernel would draw from the CPU's stream.
std::tuple<at::Tensor, at::Tensor> native_dropout(const at::Tensor& input, double p,
                                                  std::optional<bool> train) {
  static const auto op = c10::Dispatcher::singleton().findSchemaOrThrow("aten::native_dropout", "");
  static const auto draw =
      c10::Dispatcher::singleton().findSchemaOrThrow("aten::bernoulli_", "float");
  torch::jit::Stack stack{input, p, train};
  const auto [ran, why_not] = opencl_ops::try_to_run(op, stack);
  if (ran) return {stack[0].toTensor(), stack[1].toTensor()};
  at::Tensor kept = at::empty_like(input, input.options().dtype(at::kBool));
  if (!train.value_or(true)) return {input.clone(), kept.fill_(true)};
  stack = {kept, 1 - p, std::nullopt};
  run_on_host(draw, &stack, why_not);
  return {input.mul(kept).mul_(p == 1 ? 0 : 1 / (1 - p)), kept};
}

// As with CUDA, `Module.to` then keeps each parameter and only changes its data. Else it would
// untie shared weights, cut off an optimiser, and refuse a loaded TorchScript module.
bool can_share_a_tensor_object(const at::Tensor& self, const at::Tensor& from) {
  return (runtime::is_plain(self) && runtime::is_plain(from)) ||
         self.unsafeGetTensorImpl()->has_compatible_shallow_copy_type(from.key_set());
}

}  // namespace

void register_composite_ops() {
  for (const auto key : {c10::DispatchKey::PrivateUse1, c10::DispatchKey::AutogradPrivateUse1}) {
    runtime::kernels_for(key)
        .impl("_has_compatible_shallow_copy_type", TORCH_FN(can_share_a_tensor_object))
        .impl("_thnn_fused_lstm_cell", TORCH_FN(lstm_cell))
        .impl("_thnn_fused_gru_cell", TORCH_FN(gru_cell));
  }
  runtime::kernels_for(c10::DispatchKey::PrivateUse1)
      .impl("native_dropout", TORCH_FN(native_dropout));
}

}  // namespace torch_accel::device
