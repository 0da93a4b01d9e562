#pragma once

#include <stdexcept>
#include <variant>

#include "core/memory.h"
#include "engines/opencl/kernels/arguments.h"
#include "graph/value.h"

namespace torch_accel::opencl::ops {

using arguments::Type;
using graph::Shape;

// Kernels index with ints, and need some room to round up.
constexpr int64_t kMostElements = (int64_t{1} << 31) - (int64_t{1} << 24);
// Floats hold the whole numbers up to here.
constexpr int64_t kMostExactFloat = int64_t{1} << 24;

// This engine cannot run the op in this form. It is thrown before any argument has been written.
class Unable : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

inline void require(bool holds, const char* otherwise) {
  if (!holds) throw Unable(otherwise);
}

int64_t bytes_of(Type type);
inline bool is_real(Type type) { return type <= Type::kBFloat16; }

// A tensor as the kernels see it: a view of an accel storage, a constant, or a counter.
struct Array {
  Type type = Type::kConstant;
  Shape sizes{};
  Shape strides{};
  int64_t offset = 0;
  std::shared_ptr<core::Memory> memory{};  // It owns only scratch memory.
  std::variant<int64_t, double> value{};

  static Array constant(std::variant<int64_t, double> number) { return {.value = number}; }
  // 0, 1, 2 and so on along `axis` of `rank` axes.
  static Array counter(int64_t size, int64_t axis, int64_t rank);

  [[nodiscard]] int64_t rank() const { return std::ssize(sizes); }
  [[nodiscard]] int64_t elements() const;
  // How far its last element is from its first, plus one.
  [[nodiscard]] int64_t extent() const;
  [[nodiscard]] bool is_constant() const { return type == Type::kConstant; }
  [[nodiscard]] bool is_row_major() const;
  // Whether its strides show that no two elements share their memory.
  [[nodiscard]] bool is_spread() const;
  [[nodiscard]] bool is_dense() const { return is_spread() && extent() == elements(); }
  // Whether a kernel may write this while it reads `other`, position by position.
  [[nodiscard]] bool may_replace(const Array& other) const;

  // These leave a constant as it is.
  [[nodiscard]] Array permuted(const Shape& order) const;
  [[nodiscard]] Array narrowed(int64_t axis, int64_t start, int64_t size) const;
  // With a new axis of size 1.
  [[nodiscard]] Array widened(int64_t axis) const;
  // A vector, made to broadcast along `axis` of `rank` axes.
  [[nodiscard]] Array along(int64_t axis, int64_t rank) const;
  // It must be row-major.
  [[nodiscard]] Array reshaped(const Shape& shape) const;
};

// Throws Unable if they do not broadcast.
Shape broadcast(const Shape& first, const Shape& second);

}  // namespace torch_accel::opencl::ops
