#pragma once

#include <ATen/core/Tensor.h>

// LSTM and GRU cells in terms of plain ops, which autograd differentiates one by one.

namespace torch_accel::device {

// From the two products of a step, with their biases. The results are the next state.
std::tuple<at::Tensor, at::Tensor> lstm_step(const at::Tensor& from_input,
                                             const at::Tensor& from_hidden, const at::Tensor& c);
at::Tensor gru_step(const at::Tensor& from_input, const at::Tensor& from_hidden,
                    const at::Tensor& h);

// The stock cells. For accel tensors PyTorch would call an accelerator's fused op, which a trace
// then holds, and which neither ONNX nor the CPU has. These take the CPU's steps there too.
std::tuple<at::Tensor, at::Tensor> lstm_cell_as_on_cpu(
    const at::Tensor& input, at::TensorList state, const at::Tensor& input_weights,
    const at::Tensor& hidden_weights, const std::optional<at::Tensor>& input_bias,
    const std::optional<at::Tensor>& hidden_bias);

at::Tensor gru_cell_as_on_cpu(const at::Tensor& input, const at::Tensor& h,
                              const at::Tensor& input_weights, const at::Tensor& hidden_weights,
                              const std::optional<at::Tensor>& input_bias,
                              const std::optional<at::Tensor>& hidden_bias);

}  // namespace torch_accel::device
