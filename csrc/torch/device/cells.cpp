#include "torch/device/cells.h"

#include <ATen/ops/gru_cell_native.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/lstm_cell_native.h>

#include <algorithm>

#include "torch/runtime/storage.h"

namespace torch_accel::device {
namespace {

using at::Tensor;
using Bias = std::optional<Tensor>;

// Otherwise the stock cell runs, or raises its own error.
bool fits_on_accel(const Tensor& input, at::TensorList state, const Tensor& input_weights,
                   const Tensor& hidden_weights) {
  const auto fits = [&](const Tensor& part) {
    return part.dim() == 2 && part.sym_size(0) == input.sym_size(0) &&
           part.sym_size(1) == hidden_weights.sym_size(1);
  };
  return input.is_privateuseone() && runtime::accel_is_registered && input.dim() == 2 &&
         input_weights.dim() == 2 && hidden_weights.dim() == 2 &&
         input.sym_size(1) == input_weights.sym_size(1) && std::ranges::all_of(state, fits);
}

}  // namespace

std::tuple<Tensor, Tensor> lstm_step(const Tensor& from_input, const Tensor& from_hidden,
                                     const Tensor& c) {
  const auto gates = from_hidden.add(from_input).unsafe_chunk(4, 1);
  const Tensor next_c =
      gates.at(1).sigmoid().mul(c).add(gates.at(0).sigmoid().mul(gates.at(2).tanh()));
  return {gates.at(3).sigmoid().mul(next_c.tanh()), next_c};
}

Tensor gru_step(const Tensor& from_input, const Tensor& from_hidden, const Tensor& h) {
  const auto input = from_input.unsafe_chunk(3, 1);
  const auto hidden = from_hidden.unsafe_chunk(3, 1);
  const Tensor reset = hidden.at(0).add(input.at(0)).sigmoid();
  const Tensor update = hidden.at(1).add(input.at(1)).sigmoid();
  const Tensor candidate = input.at(2).add(hidden.at(2).mul(reset)).tanh();
  return h.sub(candidate).mul(update).add(candidate);
}

std::tuple<Tensor, Tensor> lstm_cell_as_on_cpu(const Tensor& input, at::TensorList state,
                                               const Tensor& input_weights,
                                               const Tensor& hidden_weights, const Bias& input_bias,
                                               const Bias& hidden_bias) {
  if (state.size() != 2 || !fits_on_accel(input, state, input_weights, hidden_weights)) {
    return at::native::lstm_cell(input, state, input_weights, hidden_weights, input_bias,
                                 hidden_bias);
  }
  return lstm_step(at::linear(input, input_weights, input_bias),
                   at::linear(state[0], hidden_weights, hidden_bias), state[1]);
}

Tensor gru_cell_as_on_cpu(const Tensor& input, const Tensor& h, const Tensor& input_weights,
                          const Tensor& hidden_weights, const Bias& input_bias,
                          const Bias& hidden_bias) {
  if (!fits_on_accel(input, h, input_weights, hidden_weights)) {
    return at::native::gru_cell(input, h, input_weights, hidden_weights, input_bias, hidden_bias);
  }
  return gru_step(at::linear(input, input_weights, input_bias),
                  at::linear(h, hidden_weights, hidden_bias), h);
}

}  // namespace torch_accel::device
