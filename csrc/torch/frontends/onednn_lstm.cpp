#include "torch/frontends/onednn_lstm.h"

#include <ATen/Context.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/mkldnn_rnn_layer.h>
#include <ATen/ops/stack.h>

#include <span>

namespace torch_accel::frontends {

// x, [h, c], weights, has_biases, layers, dropout, train, bidirectional, batch_first
std::optional<trace::Values> lstm_by_onednn(trace::Arguments arguments) {
  constexpr int64_t kLstmMode = 2;
  const trace::Tensors state = arguments[1].toTensorVector();
  const trace::Tensors weights = arguments[2].toTensorVector();
  const bool has_biases = arguments[3].toBool();
  const int64_t layers = arguments[4].toInt();
  const bool is_bidirectional = arguments[7].toBool();
  const bool is_batch_first = arguments[8].toBool();
  const int64_t directions = is_bidirectional ? 2 : 1;
  const int64_t weights_each = has_biases ? 4 : 2;
  at::Tensor x = arguments[0].toTensor();
  if (!at::hasMKLDNN() || !at::globalContext().userEnabledMkldnn() ||
      x.scalar_type() != at::kFloat || x.dim() != 3 || x.numel() == 0 || state.size() != 2 ||
      state[0].dim() != 3 || state[0].sizes() != state[1].sizes() || layers < 1 ||
      std::ssize(weights) != layers * directions * weights_each) {
    return std::nullopt;
  }

  x = (is_batch_first ? x.transpose(0, 1) : x).contiguous();
  trace::Tensors last_h;
  trace::Tensors last_c;
  for (int64_t layer = 0; layer < layers; ++layer) {
    trace::Tensors outputs;
    for (int64_t direction = 0; direction < directions; ++direction) {
      const int64_t index = layer * directions + direction;
      const auto own = std::span(weights).subspan(index * weights_each, weights_each);
      const auto bias = [&](size_t i) {
        return has_biases ? own[2 + i] : own[i].new_zeros(own[i].sizes());
      };
      const auto [y, h, c, workspace] = at::mkldnn_rnn_layer(
          x, own[0], own[1], bias(0), bias(1), state[0].contiguous()[index],
          state[1].contiguous()[index], direction == 1, {}, kLstmMode, state[0].size(2), layers,
          has_biases, is_bidirectional, is_batch_first, arguments[6].toBool());
      outputs.push_back(y);
      last_h.push_back(h);
      last_c.push_back(c);
    }
    x = is_bidirectional ? at::cat(outputs, -1) : outputs.front();
  }
  return trace::Values{is_batch_first ? x.transpose(0, 1) : x, at::stack(last_h),
                       at::stack(last_c)};
}

}  // namespace torch_accel::frontends
