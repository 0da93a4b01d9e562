#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include "aten/guarded_call.h"

namespace torch_accel::aten {

// For scripts that forget no_grad: runs a recurrent op on the engines although it needs gradients.
// Should a backward pass come, it runs the stock op again and differentiates that. Since this
// costs more than stock, a layer whose gradients are in use is mostly declined, unless it is
// pinned.
//
// `fast` runs the op on the engines, and the weights start at argument `first_weight`.
std::optional<Values> run_with_lazy_backward(const c10::OperatorHandle& op, Arguments arguments,
                                             size_t first_weight, bool is_pinned,
                                             c10::function_ref<std::optional<Values>()> fast);

}  // namespace torch_accel::aten
