#include "engines/opencl/indices.h"

#include <algorithm>

namespace torch_accel::opencl::ops {
namespace {

template <typename Index>
void append(const Array& array, const Index* first, int64_t axis, std::vector<int64_t>& found) {
  if (axis == array.rank()) return found.push_back(*first);
  for (int64_t i = 0; i < array.sizes[axis]; ++i) {
    append(array, first + i * array.strides[axis], axis + 1, found);
  }
}

}  // namespace

std::vector<int64_t> read_indices(const Array& indices) {
  require(indices.type == Type::kLong || indices.type == Type::kInt,
          "the indices are neither ints nor longs");
  indices.memory->on_host(core::Access::kRead);
  const void* data = indices.memory->address();
  std::vector<int64_t> found;
  found.reserve(indices.elements());
  indices.type == Type::kLong
      ? append(indices, static_cast<const int64_t*>(data) + indices.offset, 0, found)
      : append(indices, static_cast<const int32_t*>(data) + indices.offset, 0, found);
  return found;
}

void require_within(std::span<const int64_t> indices, int64_t size,
                    std::optional<int64_t> ignored) {
  const auto is_valid = [&](int64_t index) {
    return (index >= 0 && index < size) || index == ignored;
  };
  require(std::ranges::all_of(indices, is_valid), "an index is out of range");
}

}  // namespace torch_accel::opencl::ops
