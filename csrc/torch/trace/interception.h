#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

#include "torch/trace/op_table.h"

namespace torch_accel::trace {

// While it lives, this thread's ATen calls go through the op table to the tracer, whole and before
// autograd. So any code, Python's too, is translated by running it on placeholders.
class Interception {
 public:
  explicit Interception(Tracer& tracer);
  ~Interception();
  Interception(const Interception&) = delete;
  Interception& operator=(const Interception&) = delete;

  // Null outside of one.
  static Interception* current();

  [[nodiscard]] Tracer& tracer() const { return tracer_; }
  [[nodiscard]] const std::vector<TableOp>& ops() const { return ops_; }
  // Why a call failed, as it was before the caller's code had the exception.
  [[nodiscard]] const std::string& failure() const { return failure_; }

  Values apply(const c10::OperatorHandle& handle, Values arguments);

 private:
  Tracer& tracer_;
  Interception* outer_;
  c10::impl::IncludeDispatchKeyGuard key_;
  std::vector<TableOp> ops_;
  std::string failure_;
};

}  // namespace torch_accel::trace
