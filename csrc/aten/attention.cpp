// Which form scaled_dot_product_attention takes on accel tensors.

#include <ATen/SDPBackend.h>
#include <ATen/native/transformers/attention.h>
#include <ATen/ops/_fused_sdp_choice_native.h>

#include "aten/device_ops.h"
#include "aten/library.h"
#include "aten/native/dispatch.h"

namespace torch_accel::aten {
namespace {

// Products and a softmax for the opencl engine, and else whatever the CPU would use.
int64_t choose_attention(const at::Tensor& query, const at::Tensor& key, const at::Tensor& value,
                         const std::optional<at::Tensor>& mask, double dropout, bool is_causal,
                         std::optional<double> scale, bool groups_queries) {
  if (native::is_likely_for(query)) return static_cast<int64_t>(at::SDPBackend::math);
  return at::native::_fused_sdp_choice_cpp(query, key, value, mask, dropout, is_causal, scale,
                                           groups_queries);
}

}  // namespace

void register_attention() {
  at::native::_fused_sdp_choice_stub.set_privateuse1_dispatch_ptr(choose_attention);
  kernels_for(c10::DispatchKey::PrivateUse1).impl("_fused_sdp_choice", TORCH_FN(choose_attention));
}

}  // namespace torch_accel::aten
