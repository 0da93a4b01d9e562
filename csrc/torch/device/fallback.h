#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

namespace torch_accel::device {

// Runs an op on accel tensors with its stock CPU kernel, on the same memory.
void run_on_host(const c10::OperatorHandle& op, torch::jit::Stack* stack,
                 const std::string& not_on_opencl = "");

// The same, unless the opencl engine takes it.
void run_alone(const c10::OperatorHandle& op, torch::jit::Stack* stack);

}  // namespace torch_accel::device
