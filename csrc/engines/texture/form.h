#pragma once

#include <array>
#include <optional>

#include "core/arithmetic.h"
#include "graph/value.h"

namespace torch_accel::texture {

constexpr int64_t kTexelLanes = 4;

using Axes = std::array<int64_t, 4>;
enum Axis : uint8_t { kBatch, kChannel, kRow, kColumn };

inline int64_t slices_of(const Axes& shape) { return core::ceil_div(shape[kChannel], kTexelLanes); }
inline int64_t texel_count(const Axes& shape) {
  return shape[kBatch] * slices_of(shape) * shape[kRow] * shape[kColumn];
}

// Elements of a tensor, taken as [N, C, H, W]. An axis of size 1 has stride 0.
struct Form {
  Axes shape{1, 1, 1, 1};
  Axes strides{};
  int64_t offset = 0;

  bool operator==(const Form&) const = default;
};

// For each of N, C, H and W, the tensor's axis that plays it.
constexpr int64_t kNoAxis = -1;
// Axis 1, or a vector's only one, is C; the last is W. For at most four axes.
Axes usual_roles(size_t rank);
// The same, but that this axis is C. The others keep their order.
Axes roles_around(int64_t channel_axis, size_t rank);
Form form_of(const graph::Value& value, const Axes& roles);

// Merges axes that are neighbours in all the layouts, which have one shape, from the last on until
// at most four are left. Returns whether that could be done.
bool merge_axes(std::span<graph::Value* const> layouts);

using SlotId = int32_t;
constexpr SlotId kNoSlot = -1;

// Texels of a slot, as a kernel sees them: all of them, a window, or a broadcast. Without a slot it
// is a constant.
struct View {
  SlotId slot = kNoSlot;
  Axes shape{1, 1, 1, 1};
  Axes origin{};                // In the slot. Its channel is the first of a slice.
  std::array<Axes, 4> steps{};  // How far a step along N, H or W goes on each axis of the slot.
  bool broadcasts_channel = false;
  float constant = 0;

  bool operator==(const View&) const = default;
  // Every `step`-th position along `axis`, from `first` on.
  [[nodiscard]] View every(Axis axis, int64_t first, int64_t step) const;
};

// The whole slot. Its axes of size 1 are repeated to make up `shape`.
View view_of(SlotId slot, const Axes& slot_shape, const Axes& shape);

// `wanted` as a view of the slot that holds `whole`, a dense form of the same tensor. There is none
// if its channels are not whole slices of the slot's.
std::optional<View> view_within(SlotId slot, const Form& whole, const Form& wanted);

// If `from` has each element of `whole` once, in any order, and goes to `to` of the same shape: the
// form that `whole` has there. There is none if one of its axes is torn apart.
std::optional<Form> form_after_copy(const Form& whole, const graph::Value& from,
                                    const graph::Value& to);

}  // namespace torch_accel::texture
