// Ops that only move values: copies, casts, fills and joins.

#include <ATen/ops/cat_meta_dispatch.h>

#include "engines/opencl/elementwise.h"
#include "torch/device/allocator.h"
#include "torch/device/opencl_ops/registry.h"

namespace torch_accel::device::opencl_ops {
namespace {

Values copy(const Call& call, const Array& from, const at::Tensor& to) {
  const Array target = call.target(to);
  require(target.may_replace(from), "the result overlaps an operand");
  ops::copy(call.runner, target, from);
  return {to};
}

Values fill(const Call& call, const c10::Scalar& value) {
  const at::Tensor& self = call.tensor(0);
  core::Memory* memory = runtime::memory_behind(self);
  // Then no side is chosen before the first op that uses it.
  const bool is_zero = value.equal(0) && !std::signbit(value.toComplexDouble().real());
  if (is_zero && memory != nullptr && memory->zero_if_blank()) return {self};
  return copy(call, constant_for(value, self.scalar_type()), self);
}

Values fill_from_argument(const Call& call) {
  if (!call[1].isTensor()) return fill(call, call[1].toScalar());
  const at::Tensor& value = call.tensor(1);
  require(value.dim() == 0, "the value is no scalar");
  return value.is_cpu() ? fill(call, value.item()) : copy(call, call.array(1), call.tensor(0));
}

Values cat(const Call& call) {
  const std::vector<at::Tensor> tensors = call[0].toTensorVector();
  std::vector<Array> pieces;
  for (const at::Tensor& tensor : tensors) {
    require(tensor.device() == call.device, "an operand is on another device");
    if (tensor.numel() > 0) pieces.push_back(call.array(tensor));
  }
  const at::Tensor model = at::meta::cat(tensors, call[1].toInt());
  const Result result = call.make_strided(model.sizes(), model.strides(), model.scalar_type());
  const int64_t axis = axis_of(call[1].toInt(), model.dim());
  int64_t start = 0;
  for (const Array& piece : pieces) {
    ops::copy(call.runner, result.array.narrowed(axis, start, piece.sizes[axis]), piece);
    start += piece.sizes[axis];
  }
  return {result.tensor};
}

// `sign` is 1 for the lower triangle and -1 for the upper one.
Values triangle(const Call& call, int64_t sign) {
  const Array input = call.array(0);
  require(input.rank() >= 2, "it needs a matrix");
  const Shape matrix(input.sizes.end() - 2, input.sizes.end());
  const int64_t farthest = matrix[0] + matrix[1];
  require(farthest <= ops::kMostExactFloat, "a matrix has 2^24 rows or columns");
  const bool is_in_place = call.schema.is_mutable();
  const Result result = is_in_place ? Result{call.tensor(0), call.target(call.tensor(0))}
                                    : call.make(input.sizes, call.tensor(0).scalar_type());
  const Array depth{ops::Type::kCounter, matrix, {sign, -sign}};
  const int64_t diagonal = std::clamp(call[1].toInt(), -farthest, farthest);
  ops::map(call.runner, result.array, ops::Function::keep_unless_below,
           {input, depth, Array::constant(-sign * diagonal)});
  return {result.tensor};
}

}  // namespace

std::vector<OpenclOp> copy_ops() {
  return {
      {{"_copy_from"}, [](const Call& call) { return copy(call, call.array(0), call.tensor(1)); }},
      {{"fill_.Scalar", "fill_.Tensor"}, fill_from_argument},
      {{"zero_"}, [](const Call& call) { return fill(call, 0); }},
      {{"cat"}, cat},
      {{"tril", "tril_"}, [](const Call& call) { return triangle(call, 1); }},
      {{"triu", "triu_"}, [](const Call& call) { return triangle(call, -1); }},
  };
}

}  // namespace torch_accel::device::opencl_ops
