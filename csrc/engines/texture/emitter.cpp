#include "engines/texture/emitter.h"

#include <algorithm>

#include "graph/inference.h"

namespace torch_accel::texture {
namespace {

using graph::ValueId;

Axes flat(int64_t count) { return {1, 1, 1, count}; }

// Of the values that are read from outside. A trace wraps Python's numbers in the last two.
bool is_readable(const graph::Value& value) {
  using enum graph::Type;
  return value.type == kFloat32 || value.type == kBool ||
         (value.extent() == 1 && (value.type == kFloat64 || value.type == kInt64));
}

}  // namespace

Emitter::Source Emitter::source(ValueId id) const {
  const ValueId root = graph_.root(id);
  const graph::Value& value = graph_[id];
  const bool is_copied = is_from_outside(root) && !reads_in_place_ &&
                         value.type == graph::Type::kFloat32 &&
                         graph_[root].extent() > value.elements();
  if (!is_copied) return {root, value};
  return {id, {value.shape, graph::row_major(value.shape)}, true};
}

std::optional<int64_t> Emitter::channel_axis(const Source& source) const {
  const auto found = copies_.find({source.owner, source.is_copy});
  if (found == copies_.end()) return std::nullopt;
  const std::optional<Texels>& written = found->second.written;
  const graph::Value& layout = source.layout;
  for (int64_t axis = 0; written && axis < std::ssize(layout.shape); ++axis) {
    if (layout.strides[axis] == written->form.strides[kChannel] && layout.shape[axis] > 1 &&
        layout.shape[axis] <= written->form.shape[kChannel]) {
      return axis;
    }
  }
  return std::nullopt;
}

View Emitter::read(const Source& source, const Axes& roles, Reader reader) {
  const Form wanted = form_of(source.layout, roles);
  const bool may_broadcast = reader == Reader::kElementwise;
  Copies& copies = copies_[{source.owner, source.is_copy}];
  if (copies.written) {
    const auto view = view_within(copies.written->slot, copies.written->form, wanted);
    if (view && (may_broadcast || !view->broadcasts_channel)) return *view;
  }

  Form compact = wanted;
  for (const Axis axis : {kBatch, kChannel, kRow, kColumn}) {
    if (wanted.strides[axis] == 0 && (axis != kChannel || may_broadcast)) compact.shape[axis] = 1;
  }
  const auto found = std::ranges::find(copies.converted, compact, &Texels::form);
  if (found != copies.converted.end()) return view_of(found->slot, compact.shape, wanted.shape);

  const SlotId floats = floats_of(source.owner, source.is_copy);
  const SlotId slot = add(Slot::Kind::kTexels, compact.shape, source.owner);
  copies.converted.push_back({slot, compact});
  add({"to_texels",
       Conversion{true, floats, compact},
       {},
       view_of(slot, compact.shape, compact.shape)});
  return view_of(slot, compact.shape, wanted.shape);
}

SlotId Emitter::floats_of(ValueId owner, bool is_copy) {
  Copies& copies = copies_[{owner, is_copy}];
  if (copies.floats != kNoSlot) return copies.floats;
  if (copies.written) {
    const auto& [slot, form] = *copies.written;
    add({"from_texels",
         Conversion{false, write_floats(owner), form},
         view_of(slot, form.shape, form.shape),
         {}});
    return copies.floats;
  }
  const graph::Value& value = graph_[owner];
  graph::require(is_readable(value), "an operand is not float32");
  return copies.floats = add(is_copy ? Slot::Kind::kInputCopy : Slot::Kind::kInput,
                             flat(is_copy ? value.elements() : value.extent()), owner);
}

View Emitter::write(ValueId id, const Form& form) {
  own_.insert(id);
  const SlotId slot = add(Slot::Kind::kTexels, form.shape, id);
  copies_[{id, false}].written = {slot, form};
  return view_of(slot, form.shape, form.shape);
}

View Emitter::write_temporary(ValueId id, const Axes& shape) {
  return view_of(add(Slot::Kind::kTexels, shape, id), shape, shape);
}

SlotId Emitter::write_floats(ValueId id) {
  own_.insert(id);
  const auto kind = outputs_.contains(id) ? Slot::Kind::kOutput : Slot::Kind::kFloats;
  return copies_[{id, false}].floats = add(kind, flat(graph_[id].elements()), id);
}

bool Emitter::share_texels(ValueId id, const Source& from, const graph::Value& to) {
  const auto& written = copies_[{from.owner, from.is_copy}].written;
  const auto form = written ? form_after_copy(written->form, from.layout, to) : std::nullopt;
  if (!written || !form || to.elements() != graph_[id].elements()) return false;
  own_.insert(id);
  copies_[{id, false}].written = {written->slot, *form};
  return true;
}

SlotId Emitter::add(Slot::Kind kind, const Axes& shape, ValueId value) {
  program_.slots.push_back({kind, shape, value});
  return static_cast<SlotId>(program_.slots.size() - 1);
}

void Emitter::done(ValueId id) {
  if (outputs_.contains(id)) floats_of(id);
}

}  // namespace torch_accel::texture
