// The eager recurrent ops. Replacing their composite kernels serves both devices, with and without
// autograd, and unlike a back-end kernel it leaves export and torch.compile as they were.

#include <ATen/SavedTensorHooks.h>
#include <ATen/ops/gru_native.h>
#include <ATen/ops/lstm_native.h>
#include <ATen/ops/rnn_relu_cell_native.h>
#include <ATen/ops/rnn_relu_native.h>
#include <ATen/ops/rnn_tanh_cell_native.h>
#include <ATen/ops/rnn_tanh_native.h>

#include "torch/device/device.h"
#include "torch/device/cells.h"
#include "torch/device/device_ops.h"
#include "torch/frontends/eager_op.h"
#include "torch/runtime/guard.h"
#include "torch/device/host_view.h"
#include "torch/runtime/library.h"
#include "torch/device/opencl_ops/dispatch.h"
#include "torch/frontends/onednn_lstm.h"
#include "torch/runtime/pins.h"
#include "torch/explain/recorder.h"
#include "engines/pim/auto_limits.h"

namespace torch_accel::aten {
namespace {

using at::Tensor;
using at::TensorList;
using graph::Cell;

enum class Form : uint8_t { kCell, kLayers, kPacked };

// They expect the script's own tensors, on its device.
bool has_saving_hooks() { return at::SavedTensorDefaultHooks::get_hooks().has_value(); }

class RecurrentOp {
 public:
  RecurrentOp(const std::string& name, const std::string& overload, Form form, Cell cell)
      : op_(name, overload, Source::Kind::kRecurrentOp, graph::Op::kRecurrent,
            form == Form::kPacked ? packed_trace(cell) : nullptr),
        cell_(cell),
        form_(form),
        weights_(form == Form::kPacked ? 3 : 2) {}

  // `second` is the state, except in a packed op.
  [[nodiscard]] bool is_worth_trying(const Tensor& input, TensorList second,
                                     bool records_gradients) const {
    if (StockScope::active()) return false;
    if (!input.is_cpu()) return input.is_privateuseone() && device_is_registered();
    if (records_gradients && !EagerOp::needs_a_look()) return false;
    if (!op_.is_worth_trying(input) || second.empty() || !is_plain(input) || !is_plain(second[0]))
      return false;
    const Tensor& h = second[0];
    return h.dim() < 2 || input.dim() < 1 || is_worth_measuring(input, h) ||
           h.size(-2) <=
               pim::largest_auto_batch(cell_, form_ == Form::kCell, input.size(-1), h.size(-1)) ||
           EagerOp::needs_a_look();
  }

  // Nothing if the composite kernel should run.
  [[nodiscard]] std::optional<Values> run(Arguments arguments) const {
    const trace::Tensors tensors = trace::tensors_in(arguments);
    if (!dispatch_is_plain() || !std::ranges::all_of(tensors, is_plain)) {
      op_.call.refuse({kDispatchIsUnusual}, arguments);
      if (!has_saving_hooks() || !is_plain(tensors.front())) return std::nullopt;
      return run_recorded_on_accel(arguments);
    }
    if (c10::GradMode::is_enabled() && std::ranges::any_of(tensors, &Tensor::requires_grad)) {
      return with_gradients(arguments, tensors);
    }
    if (auto results = on_engines(arguments, true)) return results;
    if (!runs_whole_on_host(arguments)) return std::nullopt;
    return run_stock(arguments);
  }

  void note_stock(const Tensor& input) const { op_.note_stock(input); }

 private:
  static EagerOp::Trace packed_trace(Cell cell) {
    return
        [cell](trace::Tracer& tracer, const Values& in) { return trace_packed(tracer, cell, in); };
  }

  // After the weights come has_biases, layers, dropout and train.
  [[nodiscard]] bool is_training(Arguments arguments) const {
    return form_ != Form::kCell && arguments[weights_ + 4].toBool();
  }

  [[nodiscard]] bool is_worth_measuring(const Tensor& input, const Tensor& h) const {
    if (form_ == Form::kPacked || input.dim() < 2 || h.dim() < 2) return false;
    const auto hidden = static_cast<double>(h.size(-1));
    const auto width = static_cast<double>(std::max<int64_t>(input.size(-1), 1));
    // ATen takes several calls a step, and so at least this much longer than for one product.
    constexpr double kSlowness = 4;
    const double rows = static_cast<double>(input.numel()) / width;
    return EagerOp::is_worth_measuring(kSlowness * rows * static_cast<double>(gates_of(cell_)) *
                                       hidden * (width + hidden));
  }

  // On accel tensors the composite kernel unrolls the steps, which only the opencl engine needs.
  [[nodiscard]] bool is_bound_for_host(Arguments arguments) const {
    const Tensor& input = arguments[0].toTensor();
    return form_ == Form::kLayers && !input.is_cpu() && !native::is_likely_for(input) &&
           pins_of(trace::tensors_in(arguments)).of_layer() != core::EngineKind::kOpencl;
  }

  // Unrolled, its dropout draws from the accel generator and its batch sizes stay on the CPU.
  [[nodiscard]] bool runs_whole_on_host(Arguments arguments) const {
    return !is_training(arguments) && is_bound_for_host(arguments);
  }

  [[nodiscard]] bool trains_on_host(Arguments arguments) const {
    const auto is_beside_input = [&](const Tensor& tensor) {
      return tensor.device() == arguments[0].toTensor().device();
    };
    return is_bound_for_host(arguments) && !has_saving_hooks() &&
           (!is_training(arguments) || arguments[weights_ + 3].toDouble() == 0) &&
           std::ranges::all_of(trace::tensors_in(arguments), is_beside_input);
  }

  [[nodiscard]] Values run_recorded_on_host(Arguments arguments) const {
    if (is_watched()) report_deferred_fallback();
    core::count(core::Counter::kAtenOps);
    if (cell_ == Cell::kLstm) {
      const core::OwnCounters parts_of_one_op;
      if (auto results = lstm_by_onednn(arguments)) return *results;
    }
    // Autograd records the CPU's steps, which saves each of them the way through the fallback.
    Values stack = trace::replace_all_tensors(arguments, recorded_host_alias);
    op_.handle.callBoxed(stack);
    return trace::replace_all_tensors(stack, [&](const Tensor& result) {
      return recorded_device_copy(result, arguments[0].toTensor().device());
    });
  }

  // The stock op, for autograd to record. It saves what it would save on the CPU.
  [[nodiscard]] Values run_recorded(Arguments arguments) const {
    const StockScope scope;
    if (trains_on_host(arguments)) return run_recorded_on_host(arguments);
    Values stack = arguments.vec();
    // Unrolled steps save views of the input, where the CPU saves all of it, or a copy if it does
    // not lie step by step. So scripts write to such a one afterwards, as in `x += gru(x)[0]`.
    const Tensor& input = arguments[0].toTensor();
    if (form_ == Form::kLayers && !input.is_cpu() &&
        (arguments.back().toBool() || !input.is_contiguous() || has_saving_hooks())) {
      stack[0] = input.clone();
    }
    op_.handle.callBoxed(stack);
    return stack;
  }

  [[nodiscard]] Values run_composite(Values stack) const {
    op_.note_stock(stack[0].toTensor());
    const StockScope scope;
    op_.handle.callBoxed(stack);
    return stack;
  }

  [[nodiscard]] Values run_stock(Arguments arguments) const {
    if (!runs_whole_on_host(arguments)) return run_composite(arguments.vec());
    op_.note_stock(arguments[0].toTensor());
    const StockScope scope;
    return op_.alone(arguments.vec());
  }

  // Nothing where the composite kernel does the same by itself.
  [[nodiscard]] std::optional<Values> run_recorded_on_accel(Arguments arguments) const {
    const Tensor& input = arguments[0].toTensor();
    if (input.is_cpu() || form_ != Form::kLayers) return std::nullopt;
    op_.note_stock(input);
    return run_recorded(arguments);
  }

  // pim keeps nothing for a backward pass, so the stock op has to run. A pin or a simulator asks
  // for pim whatever that costs, and gets its values in the stock op's results.
  [[nodiscard]] std::optional<Values> with_gradients(Arguments arguments,
                                                     const trace::Tensors& tensors) const {
    const Tensor& input = tensors.front();
    std::optional<Values> from_pim;
    if (!is_training(arguments) && op_.is_worth_trying(input) &&
        (!core::settings().pim_on_host() ||
         pins_of(tensors).of_layer() == core::EngineKind::kPim)) {
      const c10::AutoGradMode no_gradients(false);
      from_pim = on_engines(arguments, false);
    } else {
      op_.call.refuse({kGradientsAreNeeded}, arguments);
    }
    if (!from_pim) return run_recorded_on_accel(arguments);
    const Recorder::Pause pause(Recorder::current());
    const ScopedRegionPin no_fallback(core::EngineKind::kAten);
    Values results = run_recorded(arguments);
    for (size_t i = 0; i < results.size(); ++i) {
      results[i].toTensor().variable_data().copy_((*from_pim)[i].toTensor());
    }
    return results;
  }

  [[nodiscard]] std::optional<Values> on_engines(Arguments arguments, bool may_measure) const {
    const Tensor& input = arguments[0].toTensor();
    if (!op_.is_worth_trying(input)) return std::nullopt;
    if (form_ != Form::kPacked) {
      const trace::Tensors state = trace::tensors_in(arguments.slice(1, 1));
      if (!may_measure || state.empty() || !is_worth_measuring(input, state[0])) {
        return op_.call.run(arguments);
      }
      return op_.call.run(arguments, [&] { return run_stock(arguments); });
    }
    const Tensor& sizes = arguments[1].toTensor();
    if (!sizes.is_cpu() || sizes.scalar_type() != at::kLong || sizes.dim() != 1 ||
        !sizes.is_contiguous()) {
      return std::nullopt;
    }
    Values listed = arguments.vec();
    listed[1] = c10::IntArrayRef(sizes.const_data_ptr<int64_t>(), sizes.numel());
    return op_.call.run(listed);
  }

  EagerOp op_;
  Cell cell_;
  Form form_;
  size_t weights_;  // Their position among the arguments.
};

template <typename Argument>
bool requires_grad(const Argument& argument) {
  if constexpr (std::is_same_v<Argument, Tensor> || std::is_same_v<Argument, TensorList>) {
    return std::ranges::any_of(TensorList(argument), &Tensor::requires_grad);
  }
  return false;
}

template <typename Result>
Result unbox(const Values& results) {
  if constexpr (std::is_same_v<Result, Tensor>) {
    return results[0].toTensor();
  } else if constexpr (std::tuple_size_v<Result> == 2) {
    return {results[0].toTensor(), results[1].toTensor()};
  } else {
    return {results[0].toTensor(), results[1].toTensor(), results[2].toTensor()};
  }
}

template <typename Result, typename... Rest>
void replace(const std::string& name, const std::string& overload, Form form, Cell cell,
             Result (*stock)(const Tensor&, Rest...)) {
  auto kernel = [op = std::make_shared<const RecurrentOp>(name, overload, form, cell), stock](
                    const Tensor& input, Rest... rest) -> Result {
    const bool records_gradients = c10::GradMode::is_enabled() && (requires_grad(rest) || ...);
    if (op->is_worth_trying(input, std::get<0>(std::tie(rest...)), records_gradients)) {
      const std::array<c10::IValue, 1 + sizeof...(Rest)> arguments{input, rest...};
      if (const auto results = op->run(arguments)) return unbox<Result>(*results);
    }
    op->note_stock(input);
    const StockScope scope;
    return stock(input, rest...);
  };
  kernels_for(c10::DispatchKey::CompositeImplicitAutograd)
      .impl((overload.empty() ? name : name + "." + overload).c_str(), std::move(kernel));
}

// `State` is how the ops take their state; a layer returns an output beside it.
template <typename State, typename CellResult, typename Result>
void replace_family(const std::string& name, Cell cell,
                    Result (*layers)(const Tensor&, State, TensorList, bool, int64_t, double, bool,
                                     bool, bool),
                    Result (*packed)(const Tensor&, const Tensor&, State, TensorList, bool, int64_t,
                                     double, bool, bool),
                    CellResult (*step)(const Tensor&, State, const Tensor&, const Tensor&,
                                       const std::optional<Tensor>&,
                                       const std::optional<Tensor>&)) {
  replace(name, "input", Form::kLayers, cell, layers);
  replace(name, "data", Form::kPacked, cell, packed);
  replace(name + "_cell", "", Form::kCell, cell, step);
}

}  // namespace

void install_recurrent_ops() {
  namespace stock = at::native;
  using Two = std::tuple<Tensor, Tensor>;
  const QuietOverrides quiet;
  replace_family<TensorList, Two, std::tuple<Tensor, Tensor, Tensor>>(
      "lstm", Cell::kLstm, stock::lstm, stock::lstm, lstm_cell_as_on_cpu);
  const auto replace_simple = replace_family<const Tensor&, Tensor, Two>;
  replace_simple("gru", Cell::kGru, stock::gru, stock::gru, gru_cell_as_on_cpu);
  replace_simple("rnn_tanh", Cell::kTanh, stock::rnn_tanh, stock::rnn_tanh, stock::rnn_tanh_cell);
  replace_simple("rnn_relu", Cell::kRelu, stock::rnn_relu, stock::rnn_relu, stock::rnn_relu_cell);
}

}  // namespace torch_accel::aten
