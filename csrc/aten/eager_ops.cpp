// The eager convs and matrix products. Every form of them passes through these kernels, after
// autograd has recorded it.

#include <ATen/ops/_convolution_native.h>
#include <ATen/ops/_lazy_clone_native.h>
#include <ATen/ops/addmm_cpu_dispatch.h>
#include <ATen/ops/mm_cpu_dispatch.h>
#include <ATen/ops/mv_native.h>

#include "aten/backend.h"
#include "aten/device_ops.h"
#include "aten/eager_op.h"
#include "aten/library.h"
#include "aten/weight_watch.h"
#include "core/log.h"
#include "pim/auto_limits.h"

namespace torch_accel::aten {
namespace {

using at::Tensor;
using c10::DispatchKey;
using Kind = GuardedCall::Kind;

template <bool OnAccel, auto Stock, typename... Rest>
Tensor run(const EagerOp& op, bool is_promising, const Tensor& first, const Rest&... rest) {
  if (is_promising && op.is_worth_trying(first)) {
    const std::array<c10::IValue, 1 + sizeof...(Rest)> arguments{first, rest...};
    if (auto results = op.call.run(arguments)) return std::move(results->front()).toTensor();
  }
  if constexpr (OnAccel) {
    return op.on_host({first, rest...}).front().toTensor();
  } else {
    EagerOp::count_as_stock(first);
    const StockScope stock;
    return Stock(first, rest...);
  }
}

bool has_few_rows(const Tensor& a, const Tensor& b) {
  return a.dim() == 2 && b.dim() == 2 &&
         EagerOp::is_promising(std::min(a.size(0), b.size(1)), pim::kMostAutoRows);
}

// Not counting the padding, which can only add some.
bool has_few_positions(const Tensor& input, int64_t taps, int64_t stride, int64_t dilation) {
  const double reach = static_cast<double>(taps - 1) * static_cast<double>(dilation);
  const auto travel = static_cast<int64_t>(std::clamp(static_cast<double>(input.size(2)) - reach,
                                                      0.0, static_cast<double>(input.size(2))));
  return EagerOp::is_promising(input.size(0) * (travel / stride), pim::kMostAutoPositions);
}

constexpr auto kStockConvolution = [](const auto&... all) {
  return at::native::_convolution(all...);
};

template <bool OnAccel>
Tensor convolution(const Tensor& input, const Tensor& weight, const std::optional<Tensor>& bias,
                   at::IntArrayRef stride, at::IntArrayRef padding, at::IntArrayRef dilation,
                   bool transposed, at::IntArrayRef output_padding, int64_t groups, bool benchmark,
                   bool deterministic, bool cudnn_enabled, bool allow_tf32) {
  static const auto& conv1d = *new EagerOp("_convolution", "", Kind::kConvOp, graph::Op::kConv1d);
  static const auto& conv2d = *new EagerOp("_convolution", "", Kind::kConvOp, graph::Op::kConv2d);
  const bool is_1d = input.dim() == 3 && weight.dim() == 3 && !stride.empty() && stride[0] > 0 &&
                     !dilation.empty();
  // Long conv1ds are for textures, which `auto` gives accel tensors only.
  const bool promising =
      is_1d ? OnAccel || has_few_positions(input, weight.size(2), stride[0], dilation[0])
            : input.dim() == 4;
  return run<OnAccel, kStockConvolution>(
      is_1d ? conv1d : conv2d, promising, input, weight, bias, stride, padding, dilation,
      transposed, output_padding, groups, benchmark, deterministic, cudnn_enabled, allow_tf32);
}

const EagerOp& product_op(const char* name) {
  return *new EagerOp(name, "", Kind::kProductOp, graph::Op::kMatMul);
}

template <bool OnAccel>
Tensor addmm(const Tensor& bias, const Tensor& a, const Tensor& b, const at::Scalar& beta,
             const at::Scalar& alpha) {
  static const auto& op = product_op("addmm");
  return run<OnAccel, at::cpu::addmm>(op, has_few_rows(a, b), bias, a, b, beta, alpha);
}

template <bool OnAccel>
Tensor mm(const Tensor& a, const Tensor& b) {
  static const auto& op = product_op("mm");
  return run<OnAccel, at::cpu::mm>(op, has_few_rows(a, b), a, b);
}

template <bool OnAccel>
Tensor mv(const Tensor& matrix, const Tensor& vector) {
  static const auto& op = product_op("mv");
  return run<OnAccel, at::native::mv>(op, true, matrix, vector);
}

// Copy-on-write needs the hook slot that guards a packed weight.
Tensor lazy_clone(const Tensor& self) {
  stop_watching(self.storage());
  return at::native::_lazy_clone(self);
}

template <bool OnAccel>
torch::Library& register_kernels() {
  return kernels_for(OnAccel ? DispatchKey::PrivateUse1 : DispatchKey::CPU)
      .impl("_convolution", TORCH_FN(convolution<OnAccel>))
      .impl("addmm", TORCH_FN(addmm<OnAccel>))
      .impl("mm", TORCH_FN(mm<OnAccel>))
      .impl("mv", TORCH_FN(mv<OnAccel>));
}

}  // namespace

void install_eager_ops() {
  core::set_warning_handler([](const std::string& message) { TORCH_WARN(message); });
  install_recurrent_ops();
  const QuietOverrides quiet;
  register_kernels<false>().impl("_lazy_clone", TORCH_FN(lazy_clone));
}

void register_engine_ops() { register_kernels<true>(); }

}  // namespace torch_accel::aten
