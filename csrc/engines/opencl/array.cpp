#include "engines/opencl/array.h"

#include <algorithm>

#include "core/arithmetic.h"

namespace torch_accel::opencl::ops {

int64_t bytes_of(Type type) {
  constexpr std::array kBytes{4, 2, 2, 8, 4, 2, 1, 1, 1, 0, 0};
  return kBytes.at(type);
}

Array Array::counter(int64_t size, int64_t axis, int64_t rank) {
  return Array{Type::kCounter, {size}, {1}}.along(axis, rank);
}

int64_t Array::elements() const { return core::product(sizes); }

int64_t Array::extent() const {
  int64_t last = 0;
  for (int64_t axis = 0; axis < rank(); ++axis) last += (sizes[axis] - 1) * strides[axis];
  return last + 1;
}

bool Array::is_row_major() const {
  return graph::same_layout(sizes, strides, graph::row_major(sizes));
}

bool Array::is_spread() const {
  // Each stride must step over all that the smaller ones reach.
  for (int64_t axis = 0; axis < rank(); ++axis) {
    int64_t reach = 0;
    for (int64_t other = 0; other < rank(); ++other) {
      if (other != axis && strides[other] <= strides[axis]) {
        reach += (sizes[other] - 1) * strides[other];
      }
    }
    if (sizes[axis] > 1 && strides[axis] <= reach) return false;
  }
  return true;
}

bool Array::may_replace(const Array& other) const {
  if (memory != other.memory) return true;
  if (type != other.type) return false;
  if (offset + extent() <= other.offset || other.offset + other.extent() <= offset) return true;
  return offset == other.offset && sizes == other.sizes &&
         graph::same_layout(sizes, strides, other.strides);
}

Array Array::permuted(const Shape& order) const {
  Array view = *this;
  for (int64_t axis = 0; axis < rank(); ++axis) {
    view.sizes[axis] = sizes[order[axis]];
    view.strides[axis] = strides[order[axis]];
  }
  return view;
}

Array Array::narrowed(int64_t axis, int64_t start, int64_t size) const {
  Array view = *this;
  if (is_constant()) return view;
  view.offset += start * strides[axis];
  view.sizes[axis] = size;
  return view;
}

Array Array::widened(int64_t axis) const {
  Array view = *this;
  if (is_constant()) return view;
  view.sizes.insert(view.sizes.begin() + axis, 1);
  view.strides.insert(view.strides.begin() + axis, 0);
  return view;
}

Array Array::along(int64_t axis, int64_t rank) const {
  Array view = *this;
  if (is_constant()) return view;
  view.sizes.assign(rank, 1);
  view.strides.assign(rank, 0);
  view.sizes[axis] = sizes[0];
  view.strides[axis] = strides[0];
  return view;
}

Array Array::reshaped(const Shape& shape) const {
  Array view = *this;
  if (is_constant()) return view;
  require(is_row_major() && core::product(shape) == elements(), "an operand is not contiguous");
  view.sizes = shape;
  view.strides = graph::row_major(shape);
  return view;
}

Shape broadcast(const Shape& first, const Shape& second) {
  if (first.size() < second.size()) return broadcast(second, first);
  Shape shape = first;
  auto size = shape.end() - std::ssize(second);
  for (const int64_t other : second) {
    require(*size == other || *size == 1 || other == 1, "the shapes do not broadcast");
    *size = std::max(*size, other);
    ++size;
  }
  return shape;
}

}  // namespace torch_accel::opencl::ops
