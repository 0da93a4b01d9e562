#include "graph/value.h"

#include <algorithm>
#include <numeric>

#include "core/arithmetic.h"

namespace torch_accel::graph {

int64_t Value::elements() const { return core::product(shape); }

int64_t Value::extent() const {
  if (elements() == 0) return 0;
  int64_t last = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) last += (shape[axis] - 1) * strides[axis];
  return last + 1;
}

Shape strides_in_order(const Shape& shape, std::span<const int64_t> outer_to_inner) {
  Shape strides(shape.size());
  int64_t stride = 1;
  for (auto axis = outer_to_inner.rbegin(); axis != outer_to_inner.rend(); ++axis) {
    strides[*axis] = stride;
    stride *= std::max<int64_t>(shape[*axis], 1);
  }
  return strides;
}

Shape row_major(const Shape& shape) {
  Shape strides(shape.size(), 1);
  for (size_t axis = shape.size(); axis-- > 1;)
    strides[axis - 1] = strides[axis] * std::max<int64_t>(shape[axis], 1);
  return strides;
}

bool is_row_major(const Shape& shape, const Shape& strides) {
  int64_t stride = 1;
  for (size_t axis = shape.size(); axis-- > 0; stride *= std::max<int64_t>(shape[axis], 1)) {
    if (shape[axis] > 1 && strides[axis] != stride) return false;
  }
  return true;
}

Shape image_strides(const Shape& shape, bool channels_last) {
  return channels_last ? strides_in_order(shape, Shape{0, 2, 3, 1}) : row_major(shape);
}

bool same_layout(const Shape& shape, std::span<const int64_t> a, std::span<const int64_t> b) {
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] > 1 && a[axis] != b[axis]) return false;
  }
  return true;
}

bool is_channels_last(const Value& value) {
  if (value.shape.size() != 4 || value.strides[1] == 0 || value.elements() == 0) return false;
  int64_t covered = 0;
  for (const size_t axis : {1, 3, 2}) {
    if (value.strides[axis] < covered) return false;
    covered = value.strides[axis] * value.shape[axis];
  }
  // With a single element to each image, nothing tells the two layouts apart.
  return value.strides[0] >= covered && covered != value.strides[1];
}

Shape broadcast_strides(const Value& value, const Shape& shape) {
  Shape strides(shape.size(), 0);
  const size_t missing = shape.size() - value.shape.size();
  for (size_t axis = 0; axis < value.shape.size(); ++axis) {
    if (value.shape[axis] == shape[missing + axis]) strides[missing + axis] = value.strides[axis];
  }
  return strides;
}

Shape elementwise_strides(const Shape& shape, std::span<const Value* const> operands) {
  if (std::ranges::all_of(operands, [](const Value* v) { return is_row_major(*v); })) {
    return row_major(shape);
  }
  std::vector<Shape> all;
  for (const Value* operand : operands) all.push_back(broadcast_strides(*operand, shape));
  // Positive if `inner` belongs outside `outer`; zero if no operand has an opinion.
  const auto misorder = [&](int64_t outer, int64_t inner) -> int64_t {
    for (const Shape& strides : all) {
      if (strides[outer] == 0 || strides[inner] == 0) continue;
      if (strides[outer] != strides[inner]) return strides[inner] - strides[outer];
      if (shape[inner] > shape[outer]) return 1;
    }
    return 0;
  };
  Shape order(shape.size());
  std::iota(order.begin(), order.end(), 0);
  for (int64_t next = std::ssize(order) - 2; next >= 0; --next) {
    int64_t moving = next;
    for (int64_t inner = next + 1; inner < std::ssize(order); ++inner) {
      const int64_t verdict = misorder(order[moving], order[inner]);
      if (verdict < 0) break;
      if (verdict == 0) continue;
      std::swap(order[moving], order[inner]);
      moving = inner;
    }
  }
  return strides_in_order(shape, order);
}

}  // namespace torch_accel::graph
