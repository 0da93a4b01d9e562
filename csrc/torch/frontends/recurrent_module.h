#pragma once

#include "torch/runtime/guard.h"
#include "torch/runtime/guarded_call.h"

namespace torch_accel::aten {

// The whole `forward` of one kind of torch.nn recurrent module, checks and reshapes included.
class RecurrentModule {
 public:
  static const RecurrentModule& of(graph::Cell cell, bool is_cell);

  [[nodiscard]] bool is_worth_trying(const at::Tensor& input) const {
    return is_plain(input) && call_.may_use_engines(!input.is_cpu());
  }

  template <typename Attempt>
  std::optional<Values> unless_declined_lately(const void* instance, const at::Tensor& input,
                                               const Attempt& attempt) const {
    return refusal_.unless_repeated(summarize(input) + reinterpret_cast<uintptr_t>(instance),
                                    attempt);
  }

  // The arguments are x, h? and c?. A cell's four weights and hidden_size follow; or else a
  // layer's bias, num_layers, dropout, training, bidirectional, batch_first, input_size,
  // hidden_size and proj_size, and then its weights. The one result is what `forward` returns.
  [[nodiscard]] std::optional<Values> run(Arguments arguments) const {
    return call_.run(arguments);
  }

 private:
  RecurrentModule(graph::Cell cell, bool is_cell);

  GuardedCall call_;
  RecentRefusal refusal_;
};

}  // namespace torch_accel::aten
