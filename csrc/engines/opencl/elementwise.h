#pragma once

#include "engines/opencl/kernels/functions.h"
#include "engines/opencl/runner.h"

namespace torch_accel::opencl::ops {

// The types that a function takes, and what it gives.
enum class Typing : uint8_t {
  kArithmetic,    // Any, promoted to a common one.
  kSigned,        // The same, but no bools.
  kMath,          // Any; whole numbers give floats.
  kFloating,      // One floating type.
  kTest,          // Any, giving bools.
  kBits,          // Whole numbers and bools.
  kInternal,      // No op of ATen's.
  kInternalReal,  // The same, and only in float.
};

#define TORCH_ACCEL_NAME(name, ...) name,
enum class Function : uint8_t { TORCH_ACCEL_FUNCTIONS(TORCH_ACCEL_NAME) };
#undef TORCH_ACCEL_NAME

struct FunctionRow {
  Function function;
  std::string_view name;
  Typing typing;
  size_t operands;
};

std::span<const FunctionRow> function_rows();

// Along `axis`, the first input is read at the position that `index` holds, or the nearest valid
// one. The index broadcasts to the result.
struct Lookup {
  int64_t axis;
  Array index;
};

// The inputs broadcast to the result, which must be spread and may replace them. It computes in
// float if the function needs that or any type or constant is floating, and else in long.
void map(Runner& runner, const Array& result, Function function, const std::vector<Array>& inputs,
         const std::optional<Lookup>& lookup = std::nullopt);

inline void copy(Runner& runner, const Array& to, const Array& from) {
  map(runner, to, Function::copy, {from});
}

// The array itself if it is row-major and of that type, or else such a copy.
Array as_row_major(Runner& runner, const Array& array, Type type = Type::kFloat);

}  // namespace torch_accel::opencl::ops
