// Ops whose composite kernels work as meant only on CPU tensors.

#include <ATen/ops/tensor_split_native.h>

#include "torch/device/device_ops.h"
#include "torch/device/fallback.h"
#include "torch/runtime/library.h"

namespace torch_accel::device {
namespace {

using c10::DispatchKey;

std::vector<at::Tensor> tensor_split(const at::Tensor& self, const at::Tensor& positions,
                                     int64_t axis) {
  return at::native::tensor_split(self, positions.cpu(), axis);
}

void on_host(const c10::OperatorHandle& op, torch::jit::Stack* stack) { run_on_host(op, stack); }

}  // namespace

void register_host_bound_ops() {
  for (const auto key : {DispatchKey::PrivateUse1, DispatchKey::AutogradPrivateUse1}) {
    runtime::kernels_for(key).impl("tensor_split.tensor_indices_or_sections",
                                   TORCH_FN(tensor_split));
  }
  // `addr.out` knows an in-place call by its arguments' addresses, which boxing changes. It would
  // then grow a tensor that is too small, where stock raises.
  runtime::kernels_for(DispatchKey::PrivateUse1)
      .impl("addr_", torch::CppFunction::makeFromBoxedFunction<on_host>());
}

}  // namespace torch_accel::device
