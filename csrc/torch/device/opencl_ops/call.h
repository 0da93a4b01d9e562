#pragma once

#include <ATen/core/function_schema.h>

#include "engines/opencl/runner.h"
#include "torch/trace/values.h"

namespace torch_accel::device::opencl_ops {

inline constexpr const char* kOtherShapes = "the shapes do not match";

namespace ops = opencl::ops;

using ops::Array;
using ops::require;
using ops::Shape;
using trace::Values;

// A new tensor, and the kernels' view of it.
struct Result {
  at::Tensor tensor;
  Array array;
};

// One op on its way to the opencl engine. What throws ops::Unable here leaves the op to ATen, which
// also raises the errors. So a check may be stricter than ATen's, but never laxer.
class Call {
 public:
  Call(const c10::FunctionSchema& schema, trace::Arguments arguments, c10::Device device,
       ops::Runner& runner)
      : schema(schema), arguments(arguments), device(device), runner(runner) {}

  const c10::IValue& operator[](size_t index) const { return arguments[index]; }
  [[nodiscard]] const at::Tensor& tensor(size_t index) const { return arguments[index].toTensor(); }
  [[nodiscard]] bool has(size_t index) const;

  // It must have elements, and lie on the call's device.
  [[nodiscard]] Array array(const at::Tensor& tensor) const;
  [[nodiscard]] Array array(size_t index) const { return array(tensor(index)); }
  // It must be floating, and of `type` if one is given.
  [[nodiscard]] Array reals(size_t index, std::optional<ops::Type> type = std::nullopt) const;
  // It will be written.
  [[nodiscard]] Array target(const at::Tensor& tensor) const;
  // A number, or a tensor of one element on either side.
  [[nodiscard]] Array number(const c10::IValue& value) const;

  [[nodiscard]] Result make(c10::IntArrayRef sizes, c10::ScalarType dtype,
                            c10::MemoryFormat format = c10::MemoryFormat::Contiguous) const;
  [[nodiscard]] Result make_strided(c10::IntArrayRef sizes, c10::IntArrayRef strides,
                                    c10::ScalarType dtype) const;
  // Laid out as ATen lays out an elementwise result.
  [[nodiscard]] Result make_like(std::span<const Array> operands, c10::ScalarType dtype) const;

  const c10::FunctionSchema& schema;
  const trace::Arguments arguments;
  const c10::Device device;
  ops::Runner& runner;
};

// The scalar in a computation in `dtype`, which must be able to hold it.
Array constant_for(const c10::Scalar& scalar, c10::ScalarType dtype);

// Counts a negative axis from the end.
int64_t axis_of(int64_t axis, int64_t rank);

}  // namespace torch_accel::device::opencl_ops
