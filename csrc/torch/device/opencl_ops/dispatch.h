#pragma once

#include <ATen/core/stack.h>

namespace c10 {
class OperatorHandle;
}

// The way to the opencl engine, which takes single ops on accel tensors.

namespace torch_accel::aten::native {

// Before any op, and before the fallback is registered. Returns the ops that it knows.
std::vector<c10::OperatorHandle> register_ops();

// False if the op is left to ATen, with the stack as it was. Throws graph::UnmetPin.
bool try_to_run(const c10::OperatorHandle& op, torch::jit::Stack& stack);

// Whether ops on this tensor may well run natively, so that a composite op should come in pieces
// that the engine has. Nearly free.
bool is_likely_for(const at::Tensor& tensor);

}  // namespace torch_accel::aten::native
