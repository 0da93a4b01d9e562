#pragma once

#include <ATen/core/Tensor.h>

namespace torch_accel::device {

// Stock's scaled_dot_product_attention, whose result has the CPU's layout on accel too.
at::Tensor attend(const at::Tensor& query, const at::Tensor& key, const at::Tensor& value,
                  const std::optional<at::Tensor>& mask, double dropout, bool is_causal,
                  std::optional<double> scale, bool groups_queries);

}  // namespace torch_accel::device
