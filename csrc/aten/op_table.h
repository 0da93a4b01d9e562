#pragma once

#include "aten/tracer.h"

namespace torch_accel::aten {

// How one ATen op is put into a graph. Every front end goes through this table.
struct OpRow {
  using Translate = Values (*)(Tracer&, c10::ArrayRef<c10::IValue>);

  std::string_view name;        // With its overload, as in "aten::add.Tensor".
  std::optional<graph::Op> op;  // Nothing if it adds no step.
  Translate translate;          // Throws graph::Unplannable for a form that has no step.
  bool in_place = false;

  // Applies the op to arguments that hold placeholders.
  [[nodiscard]] Values trace(Tracer& tracer, c10::ArrayRef<c10::IValue> arguments) const;
};

// Null if the op is not in the table.
const OpRow* find_op(std::string_view name);

}  // namespace torch_accel::aten
