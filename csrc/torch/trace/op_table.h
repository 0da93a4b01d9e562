#pragma once

#include <span>

#include "torch/trace/tracer.h"

namespace torch_accel::trace {

// How one ATen op is put into a graph. Every front end goes through this table.
struct OpRow {
  enum class Kind : uint8_t {
    // Its result may be its first argument or a view of that. `translate` may be null: the op
    // itself then runs on the placeholders.
    kView,
    // A function of its arguments alone. In a form that has no step, it is an opaque one.
    kPure,
    // In a form that has no step it may have effects, so that form leaves the call without a plan.
    kStrict,
  };
  // Its first step has the op as its stock form. Throws graph::Unplannable for a form that has
  // none.
  using Translate = Values (*)(Tracer&, Arguments);

  std::string_view name;  // Without the namespace, as in "add.Tensor".
  Kind kind;
  Translate translate = nullptr;
  std::optional<graph::Op> anchor = std::nullopt;
};
using enum OpRow::Kind;

// An op that the table has a row for. One that is in place uses the row of its plain form.
struct TableOp {
  const OpRow* row;
  bool in_place;

  // Applies the op to arguments that hold placeholders.
  Values operator()(Tracer& tracer, Arguments arguments) const;
};

// For an op of the aten namespace.
std::optional<TableOp> find_op(std::string_view name, std::string_view overload = "");

// The table's parts, each in the file of its name.
std::span<const OpRow> layer_rows();
std::span<const OpRow> resampling_rows();
std::span<const OpRow> recurrent_rows();
std::span<const OpRow> pointwise_rows();
std::span<const OpRow> reduction_rows();
std::span<const OpRow> layout_rows();
std::span<const OpRow> padding_rows();

// The `data` overload of a recurrent op, with its batch sizes as a list. It has no row, because a
// plan depends on the contents of that tensor; so ATen cannot run it as part of a graph.
Values trace_packed(Tracer& tracer, graph::Cell cell, Arguments in);

// `largest` and its indices in `x`. They are a step of their own, which is dropped if nothing reads
// it.
Values with_indices(Tracer& tracer, const c10::IValue& largest, const c10::IValue& x,
                    std::function<at::Tensor(const at::Tensor&)> find_indices);

// CPU tensors like these placeholders, filled with ones.
Tensors dummies_for(const Tensors& placeholders);
// Stores the result of an op's plain form in its first argument.
Values write_in_place(Tracer& tracer, Arguments arguments, const Values& results);

// A scalar argument that a step can hold as a float.
float number(const c10::IValue& scalar);
// A size, stride or the like of a window with 1 or 2 axes; with one, its height is `neutral`.
graph::Pair window_term(const c10::IValue& list, int64_t axes, int64_t neutral);
// A possibly negative axis, as an index.
int64_t axis_of(int64_t axis, int64_t rank);

}  // namespace torch_accel::trace
