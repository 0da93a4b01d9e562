#include "engines/texture/form.h"

#include <algorithm>
#include <cstdlib>

#include "core/arithmetic.h"

namespace torch_accel::texture {
namespace {

// The axis with the largest stride that is at most `distance`, which is positive. Some axis of a
// dense form has stride 1, unless all have size 1.
std::optional<size_t> coarsest_axis(const Form& whole, int64_t distance) {
  std::optional<size_t> best;
  for (size_t axis = 0; axis < whole.shape.size(); ++axis) {
    const int64_t stride = whole.strides[axis];
    if (stride > (best ? whole.strides[*best] : 0) && stride <= distance) best = axis;
  }
  return best;
}

}  // namespace

Axes usual_roles(size_t rank) {
  constexpr std::array<Axes, 5> kRoles{{{kNoAxis, kNoAxis, kNoAxis, kNoAxis},
                                        {kNoAxis, 0, kNoAxis, kNoAxis},
                                        {0, 1, kNoAxis, kNoAxis},
                                        {0, 1, kNoAxis, 2},
                                        {0, 1, 2, 3}}};
  return kRoles.at(rank);
}

Axes roles_around(int64_t channel_axis, size_t rank) {
  Axes roles = usual_roles(rank);
  int64_t next = 0;
  for (const Axis axis : {kBatch, kRow, kColumn}) {
    if (roles[axis] == kNoAxis) continue;
    if (next == channel_axis) ++next;
    roles[axis] = next++;
  }
  roles[kChannel] = channel_axis;
  return roles;
}

bool merge_axes(std::span<graph::Value* const> layouts) {
  const graph::Shape& shape = layouts.front()->shape;
  for (size_t axis = shape.size(); axis-- > 1 && shape.size() > Axes().size();) {
    const int64_t outer = shape[axis - 1];
    const int64_t inner = shape[axis];
    const auto are_neighbours = [&](const graph::Value* layout) {
      return layout->strides[axis - 1] == inner * layout->strides[axis];
    };
    if (outer > 1 && inner > 1 && !std::ranges::all_of(layouts, are_neighbours)) continue;
    for (graph::Value* layout : layouts) {
      layout->shape[axis - 1] = outer * inner;
      if (inner > 1) layout->strides[axis - 1] = layout->strides[axis];
      layout->shape.erase(layout->shape.begin() + axis);
      layout->strides.erase(layout->strides.begin() + axis);
    }
  }
  return shape.size() <= Axes().size();
}

Form form_of(const graph::Value& value, const Axes& roles) {
  Form form{.offset = value.offset};
  for (size_t axis = 0; axis < roles.size(); ++axis) {
    if (roles[axis] == kNoAxis || value.shape[roles[axis]] == 1) continue;
    form.shape[axis] = value.shape[roles[axis]];
    form.strides[axis] = value.strides[roles[axis]];
  }
  return form;
}

View View::every(Axis axis, int64_t first, int64_t step) const {
  View part = *this;
  part.shape[axis] = core::ceil_div(shape[axis] - first, step);
  for (size_t i = 0; i < origin.size(); ++i) {
    part.origin[i] += first * steps[axis][i];
    part.steps[axis][i] *= part.shape[axis] == 1 ? 0 : step;
  }
  return part;
}

View view_of(SlotId slot, const Axes& slot_shape, const Axes& shape) {
  View view{slot, shape};
  for (const Axis axis : {kBatch, kRow, kColumn}) {
    view.steps[axis][axis] = slot_shape[axis] == 1 ? 0 : 1;
  }
  view.broadcasts_channel = slot_shape[kChannel] != shape[kChannel];
  return view;
}

std::optional<View> view_within(SlotId slot, const Form& whole, const Form& wanted) {
  View view{slot, wanted.shape};
  for (int64_t rest = wanted.offset; rest > 0;) {
    const auto axis = coarsest_axis(whole, rest);
    if (!axis) return std::nullopt;
    view.origin[*axis] = rest / whole.strides[*axis];
    rest %= whole.strides[*axis];
  }
  view.broadcasts_channel = wanted.shape[kChannel] > 1 && wanted.strides[kChannel] == 0;

  Axes lowest = view.origin;
  Axes highest = view.origin;
  for (size_t axis = 0; axis < wanted.shape.size(); ++axis) {
    const int64_t stride = wanted.strides[axis];
    if (stride == 0) continue;
    const auto along = coarsest_axis(whole, std::abs(stride));
    if (!along || stride % whole.strides[*along] != 0) return std::nullopt;
    const int64_t step = stride / whole.strides[*along];
    if (axis == kChannel ? *along != kChannel || step != 1 : *along == kChannel)
      return std::nullopt;
    if (axis != kChannel) view.steps[axis][*along] = step;
    (step < 0 ? lowest : highest)[*along] += (wanted.shape[axis] - 1) * step;
  }
  for (size_t axis = 0; axis < whole.shape.size(); ++axis) {
    if (lowest[axis] < 0 || highest[axis] >= whole.shape[axis]) return std::nullopt;
  }
  if (view.origin[kChannel] % kTexelLanes != 0) return std::nullopt;
  return view;
}

std::optional<Form> form_after_copy(const Form& whole, const graph::Value& from,
                                    const graph::Value& to) {
  if (from.elements() != core::product(whole.shape) || from.offset != 0 || to.offset != 0) {
    return std::nullopt;
  }
  Form moved{whole.shape};
  for (size_t axis = 0; axis < whole.shape.size(); ++axis) {
    const int64_t stride = whole.strides[axis];
    for (size_t i = 0; i < from.shape.size() && stride != 0; ++i) {
      const int64_t step = from.strides[i];
      if (step > 0 && to.strides[i] > 0 && stride % step == 0 &&
          stride * whole.shape[axis] <= step * from.shape[i]) {
        moved.strides[axis] = stride / step * to.strides[i];
      }
    }
    if (stride != 0 && moved.strides[axis] == 0) return std::nullopt;
  }
  return moved;
}

}  // namespace torch_accel::texture
