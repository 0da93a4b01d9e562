#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

// The way to the opencl engine, which takes single ops on accel tensors.

namespace torch_accel::device::opencl_ops {

// Before any op, and before the fallback is registered. Returns the ops that it knows.
std::vector<c10::OperatorHandle> register_ops();

struct Attempt {
  bool ran = false;       // If so, the results are on the stack. Else the stack is as it was.
  std::string why_not{};  // Only if `is_observed`.
};
// Throws graph::UnmetPin.
Attempt try_to_run(const c10::OperatorHandle& op, torch::jit::Stack& stack);

// Whether ops on this tensor may well run on the engine, so that a composite op should come in
// pieces that the engine has. Nearly free.
bool is_likely_for(const at::Tensor& tensor);

}  // namespace torch_accel::device::opencl_ops
