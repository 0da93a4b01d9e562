// The eager ops that engines take. Each is a one-op graph, with stock PyTorch behind it.

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/_convolution_native.h>
#include <ATen/ops/_lazy_clone_native.h>
#include <ATen/ops/lstm_cell_native.h>
#include <ATen/ops/lstm_native.h>

#include "aten/backend.h"
#include "aten/device_ops.h"
#include "aten/fallback.h"
#include "aten/guard.h"
#include "aten/guarded_call.h"
#include "aten/library.h"
#include "aten/op_table.h"
#include "aten/stock_scope.h"
#include "aten/weight_watch.h"
#include "core/counters.h"
#include "core/log.h"

namespace torch_accel::aten {
namespace {

using c10::DispatchKey;

// All layers of a process share an eager op's plans.
constexpr size_t kMostEagerPlans = 512;

class EagerOp {
 public:
  EagerOp(const char* name, const char* overload, bool below_autograd)
      : handle_(c10::Dispatcher::singleton().findSchemaOrThrow(name, overload)),
        call_(source(c10::toString(handle_.operator_name()), below_autograd)) {}

  // The op's results if an engine ran it.
  template <typename... Rest>
  std::optional<Values> try_engines(const at::Tensor& input, const Rest&... rest) const {
    if (StockScope::active()) return std::nullopt;
    std::optional<Values> results;
    if (call_.may_use_engines(!input.is_cpu())) {
      results = call_.run(std::array<c10::IValue, 1 + sizeof...(Rest)>{input, rest...});
    }
    if (!results && input.is_cpu() && core::settings().cpu_tensors) {
      core::count(core::Counter::kAtenOps);
    }
    return results;
  }

  template <typename... Arguments>
  Values on_host(const Arguments&... arguments) const {
    Values stack{arguments...};
    run_on_host(handle_, &stack);
    return stack;
  }

 private:
  static GuardedCall::Source source(const std::string& name, bool below_autograd) {
    const OpRow& row = *find_op(name);
    return {.name = name,
            .anchors = {row.op.value_or(graph::Op{})},
            .trace = [&row](Tracer& tracer, const Values& in) { return row.trace(tracer, in); },
            .most_plans = kMostEagerPlans,
            .below_autograd = below_autograd};
  }

  c10::OperatorHandle handle_;
  GuardedCall call_;
};

// Whether an LSTM on accel can run whole on the host. Else ATen unrolls it into ops that autograd
// sees, and whose dropout draws from the accel generator.
bool runs_whole_on_host(const at::Tensor& input, at::TensorList state, at::TensorList weights,
                        bool drops) {
  if (drops || input.is_cpu() || !dispatch_is_plain()) return false;
  const auto is_inert = [](const at::Tensor& tensor) {
    return is_plain(tensor) && !(tensor.requires_grad() && c10::GradMode::is_enabled());
  };
  return is_inert(input) && std::ranges::all_of(state, is_inert) &&
         std::ranges::all_of(weights, is_inert);
}

std::tuple<at::Tensor, at::Tensor, at::Tensor> lstm(const at::Tensor& input, at::TensorList state,
                                                    at::TensorList weights, bool has_biases,
                                                    int64_t layers, double dropout, bool train,
                                                    bool bidirectional, bool batch_first) {
  static const auto& op = *new EagerOp("aten::lstm", "input", false);
  auto results = op.try_engines(input, state, weights, has_biases, layers, dropout, train,
                                bidirectional, batch_first);
  if (!results && runs_whole_on_host(input, state, weights, train && dropout != 0)) {
    results = op.on_host(input, state, weights, has_biases, layers, dropout, train, bidirectional,
                         batch_first);
  }
  if (!results) {
    return at::native::lstm(input, state, weights, has_biases, layers, dropout, train,
                            bidirectional, batch_first);
  }
  return {(*results)[0].toTensor(), (*results)[1].toTensor(), (*results)[2].toTensor()};
}

std::tuple<at::Tensor, at::Tensor> lstm_cell(const at::Tensor& input, at::TensorList state,
                                             const at::Tensor& w_ih, const at::Tensor& w_hh,
                                             const std::optional<at::Tensor>& b_ih,
                                             const std::optional<at::Tensor>& b_hh) {
  static const auto& op = *new EagerOp("aten::lstm_cell", "", false);
  if (const auto results = op.try_engines(input, state, w_ih, w_hh, b_ih, b_hh)) {
    return {(*results)[0].toTensor(), (*results)[1].toTensor()};
  }
  return at::native::lstm_cell(input, state, w_ih, w_hh, b_ih, b_hh);
}

// Every conv passes through this op, eager or traced, after autograd has recorded it.
template <bool OnAccel>
at::Tensor convolution(const at::Tensor& input, const at::Tensor& weight,
                       const std::optional<at::Tensor>& bias, at::IntArrayRef stride,
                       at::IntArrayRef padding, at::IntArrayRef dilation, bool transposed,
                       at::IntArrayRef output_padding, int64_t groups, bool benchmark,
                       bool deterministic, bool cudnn_enabled, bool allow_tf32) {
  static const auto& op = *new EagerOp("aten::_convolution", "", true);
  if (const auto results = op.try_engines(input, weight, bias, stride, padding, dilation,
                                          transposed, output_padding, groups)) {
    return results->front().toTensor();
  }
  const auto stock = [&](const auto&... arguments) -> at::Tensor {
    if constexpr (OnAccel) {
      return op.on_host(arguments...).front().toTensor();
    } else {
      return at::native::_convolution(arguments...);
    }
  };
  return stock(input, weight, bias, stride, padding, dilation, transposed, output_padding, groups,
               benchmark, deterministic, cudnn_enabled, allow_tf32);
}

// Copy-on-write needs the hook slot that guards a packed weight.
at::Tensor lazy_clone(const at::Tensor& self) {
  stop_watching(self.storage());
  return at::native::_lazy_clone(self);
}

class SilentWarnings final : public c10::WarningHandler {
 public:
  void process(const c10::Warning& /*warning*/) override {}
};

}  // namespace

void install_eager_ops() {
  core::set_warning_handler([](const std::string& message) { TORCH_WARN(message); });
  {
    // Replacing the composite kernel serves both devices, with and without autograd, and unlike
    // a back-end kernel it leaves export and torch.compile as they were. PyTorch warns about it.
    SilentWarnings silence;
    const c10::WarningUtils::WarningHandlerGuard quiet(&silence);
    kernels_for(DispatchKey::CompositeImplicitAutograd)
        .impl("lstm.input", TORCH_FN(lstm))
        .impl("lstm_cell", TORCH_FN(lstm_cell));
  }
  kernels_for(DispatchKey::CPU)
      .impl("_convolution", TORCH_FN(convolution<false>))
      .impl("_lazy_clone", TORCH_FN(lazy_clone));
}

void register_accel_conv() {
  kernels_for(DispatchKey::PrivateUse1).impl("_convolution", TORCH_FN(convolution<true>));
}

}  // namespace torch_accel::aten
