// The eager convs and matrix products. Every form of them passes through these kernels, after
// autograd has recorded it.

#include <ATen/ops/_convolution_native.h>
#include <ATen/ops/_lazy_clone_native.h>
#include <ATen/ops/addmm_cpu_dispatch.h>
#include <ATen/ops/mm_cpu_dispatch.h>
#include <ATen/ops/mv_native.h>
#include <torch/csrc/autograd/graph_task.h>

#include "torch/device/allocator.h"
#include "torch/device/device.h"
#include "torch/device/device_ops.h"
#include "torch/frontends/eager_op.h"
#include "torch/runtime/library.h"
#include "torch/device/opencl_ops/dispatch.h"
#include "torch/runtime/pins.h"
#include "torch/runtime/weight_watch.h"
#include "core/log.h"
#include "engines/pim/auto_limits.h"

namespace torch_accel::aten {
namespace {

using at::Tensor;
using c10::DispatchKey;
using Kind = Source::Kind;

// What a call's sizes say of its chances under `auto`.
struct Prospects {
  bool meets_a_rule = false;
  bool is_worth_measuring = false;
  bool is_for_textures = false;
};

// pim works on the host, and texture packs its weights there. In training that would fetch, on
// every step, what the opencl engine has just computed.
bool trains_on_device(const trace::Tensors& operands, bool is_for_textures) {
  if (!is_for_textures && !core::settings().pim_on_host()) return false;
  const bool trains =
      torch::autograd::get_current_graph_task_id() != -1 ||
      (c10::GradMode::is_enabled() && std::ranges::any_of(operands, &Tensor::requires_grad));
  const auto is_held = [](const Tensor& tensor) {
    core::Memory* memory = is_plain(tensor) ? memory_behind(tensor) : nullptr;
    return memory != nullptr && memory->is_held_by_device();
  };
  return trains &&
         std::ranges::any_of(std::span(operands).subspan(is_for_textures ? 1 : 0), is_held) &&
         !pins_of(operands).of_layer();
}

template <bool OnAccel, auto Stock, typename... Rest>
Tensor run(const EagerOp& op, Prospects prospects, const Tensor& first, const Rest&... rest) {
  const auto run_stock = [&]() -> Tensor {
    op.note_stock(first);
    const StockScope stock;
    if constexpr (OnAccel) {
      return op.alone({first, rest...}).front().toTensor();
    } else {
      return Stock(first, rest...);
    }
  };
  if ((prospects.meets_a_rule || prospects.is_worth_measuring || EagerOp::needs_a_look()) &&
      op.is_worth_trying(first)) {
    const std::array<c10::IValue, 1 + sizeof...(Rest)> arguments{first, rest...};
    if (OnAccel && native::is_likely_for(first) &&
        trains_on_device(trace::tensors_in(arguments), prospects.is_for_textures)) {
      op.call.refuse({"it is being trained, with its operands on the device"}, arguments);
      return run_stock();
    }
    const auto boxed = [&] { return Values{run_stock()}; };
    auto results =
        prospects.is_worth_measuring ? op.call.run(arguments, boxed) : op.call.run(arguments);
    if (results) return std::move(results->front()).toTensor();
  }
  return run_stock();
}

Prospects of_product(const Tensor& a, const Tensor& b) {
  if (a.dim() != 2 || b.dim() != 2) return {};
  const int64_t rows = std::min(a.size(0), b.size(1));
  const double multiply_adds = static_cast<double>(a.numel()) * static_cast<double>(b.size(1));
  return {rows <= pim::kMostAutoRows,
          rows <= pim::kMostMatMulRows && EagerOp::is_worth_measuring(multiply_adds)};
}

// Not counting the padding, which can only add some.
bool has_few_positions(const Tensor& input, int64_t taps, int64_t stride, int64_t dilation) {
  const double reach = static_cast<double>(taps - 1) * static_cast<double>(dilation);
  const auto travel = static_cast<int64_t>(std::clamp(static_cast<double>(input.size(2)) - reach,
                                                      0.0, static_cast<double>(input.size(2))));
  return input.size(0) * (travel / stride) <= pim::kMostAutoPositions;
}

// Roughly, and with each input element as a few more, since a depthwise conv is ruled by those.
double work_of_conv(const Tensor& input, const Tensor& weight, at::IntArrayRef stride) {
  constexpr double kPerElement = 32;
  const auto elements = static_cast<double>(input.numel());
  double positions = elements / static_cast<double>(std::max<int64_t>(input.size(1), 1));
  for (const int64_t step : stride) positions /= static_cast<double>(std::max<int64_t>(step, 1));
  return positions * static_cast<double>(weight.numel()) + kPerElement * elements;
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
  // Textures would pack the weights anew on every step, after seconds of building kernels.
  const bool trains = OnAccel && c10::GradMode::is_enabled() && weight.requires_grad();
  // On a GPU, a rule gives every conv of accel tensors to textures.
  const Prospects prospects{
      is_1d ? OnAccel || has_few_positions(input, weight.size(2), stride[0], dilation[0])
            : OnAccel && input.dim() == 4,
      (is_1d || input.dim() == 4) && !trains &&
          EagerOp::is_worth_measuring(work_of_conv(input, weight, stride)),
      !is_1d};
  return run<OnAccel, kStockConvolution>(
      is_1d ? conv1d : conv2d, prospects, input, weight, bias, stride, padding, dilation,
      transposed, output_padding, groups, benchmark, deterministic, cudnn_enabled, allow_tf32);
}

const EagerOp& product_op(const char* name) {
  return *new EagerOp(name, "", Kind::kProductOp, graph::Op::kMatMul);
}

template <bool OnAccel>
Tensor addmm(const Tensor& bias, const Tensor& a, const Tensor& b, const at::Scalar& beta,
             const at::Scalar& alpha) {
  static const auto& op = product_op("addmm");
  return run<OnAccel, at::cpu::addmm>(op, of_product(a, b), bias, a, b, beta, alpha);
}

template <bool OnAccel>
Tensor mm(const Tensor& a, const Tensor& b) {
  static const auto& op = product_op("mm");
  return run<OnAccel, at::cpu::mm>(op, of_product(a, b), a, b);
}

template <bool OnAccel>
Tensor mv(const Tensor& matrix, const Tensor& vector) {
  static const auto& op = product_op("mv");
  return run<OnAccel, at::native::mv>(op, {true}, matrix, vector);
}

// Copy-on-write needs the hook slot that guards a trusted weight.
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
