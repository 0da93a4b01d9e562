#pragma once

#include <ATen/core/ivalue.h>

#include "core/lru_cache.h"

namespace torch_accel::runtime {

// Whether the tensor is dense memory on the CPU or on accel, with nothing layered over it: no
// subclass, functorch wrapper, forward gradient, or lazy conjugation.
bool is_plain(const at::Tensor& tensor);

// Whether the CPU's or accel's autocast is on in this thread.
bool autocasts();

// Whether ops on this thread go straight to their kernels: no autocast, tracing or dispatch mode.
bool dispatch_is_plain();

// A hash of a call's main input, the settings and the gradient mode.
uint64_t summarize(const at::Tensor& input);

// What one call's arguments decide about its plan.
struct Guard {
  core::Key key;                    // Equal for calls that can share a plan.
  std::vector<at::Tensor> tensors;  // In the order of Tracer::add_input.
  c10::Device device{c10::kCPU};    // That of the first accel tensor, if any.
  bool requires_grad = false;

  // False if the argument holds something that no plan can take.
  bool add(const c10::IValue& argument);
};

}  // namespace torch_accel::runtime
