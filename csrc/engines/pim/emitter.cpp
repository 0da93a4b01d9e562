#include "engines/pim/emitter.h"

#include <algorithm>
#include <utility>

#include "core/text.h"

namespace torch_accel::pim {
namespace {

using graph::Type;
using graph::ValueId;

// Shorter runs are not worth a loop of their own.
constexpr int64_t kShortRun = 8;

// As few axes as possible, in the order of the destination's memory.
std::vector<Copy::Axis> simplify(const Array& from, const Array& to) {
  std::vector<Copy::Axis> axes;
  for (size_t i = 0; i < to.shape.size(); ++i) {
    if (to.shape[i] > 1) axes.push_back({to.shape[i], from.strides[i], to.strides[i]});
  }
  std::ranges::sort(axes, std::greater<>(),
                    [](const auto& axis) { return std::abs(axis.to_stride); });
  std::vector<Copy::Axis> merged;
  for (const Copy::Axis& axis : axes) {
    if (!merged.empty() && merged.back().from_stride == axis.size * axis.from_stride &&
        merged.back().to_stride == axis.size * axis.to_stride) {
      merged.back() = {merged.back().size * axis.size, axis.from_stride, axis.to_stride};
    } else {
      merged.push_back(axis);
    }
  }
  while (merged.size() < 2) merged.insert(merged.begin(), {1, 1, 1});
  if (merged.back().size < kShortRun) {
    std::swap(*std::ranges::max_element(merged, {}, &Copy::Axis::size), merged.back());
  }
  return merged;
}

}  // namespace

Array Array::permuted(const graph::Shape& axes) const {
  Array result{at, {}, {}};
  for (const int64_t axis : axes) {
    result.shape.push_back(shape[axis]);
    result.strides.push_back(strides[axis]);
  }
  return result;
}

Operand Emitter::take_scratch(int64_t bytes) {
  const Operand taken{kScratchSlot, scratch_in_use_};
  scratch_in_use_ += core::round_up(bytes, core::kCacheLineBytes);
  program_.scratch_bytes = std::max(program_.scratch_bytes, scratch_in_use_);
  return taken;
}

Operand Emitter::add_buffer(ValueId id, bool is_output) {
  program_.buffers.push_back({id, is_output});
  return {static_cast<Slot>(program_.buffers.size()), 0};
}

Operand Emitter::place_of(ValueId id) {
  const ValueId root = graph_.root(id);
  if (!roots_.contains(root)) roots_[root] = add_buffer(root, false);
  return {roots_[root].slot, roots_[root].bytes + graph_[id].offset * bytes_of(graph_[id].type)};
}

void Emitter::begin(const graph::Step& step) {
  step_ = &step;
  for (const ValueId id : step.outputs) {
    const bool leaves = std::ranges::find(partition_.outputs, id) != partition_.outputs.end();
    roots_[id] = leaves ? add_buffer(id, true)
                        : take_scratch(graph_[id].elements() * bytes_of(graph_[id].type));
  }
  scratch_before_step_ = scratch_in_use_;
}

void Emitter::end() {
  for (const Convert& narrowing : std::exchange(narrowings_, {})) emit(narrowing);
  scratch_in_use_ = scratch_before_step_;
}

Array Emitter::source(ValueId id) {
  const graph::Value& value = graph_[id];
  Array array{place_of(id), value.shape, value.strides};
  if (value.type == Type::kFloat32) return array;
  if (!array.is_row_major()) {
    const Array gathered = scratch(value.shape);
    copy(array, gathered, bytes_of(value.type));
    array = gathered;
  }
  Array widened = scratch(value.shape);
  emit(Convert{array.at, widened.at, value.type, Type::kFloat32, value.elements()});
  return widened;
}

Array Emitter::destination(ValueId id) {
  const graph::Value& value = graph_[id];
  if (value.type == Type::kFloat32) return {place_of(id), value.shape, value.strides};
  const Operand wide = scratch(value.shape).at;
  narrowings_.push_back({wide, place_of(id), Type::kFloat32, value.type, value.elements()});
  return {wide, value.shape, value.strides};
}

Operand Emitter::dense_source(ValueId id) {
  return id == graph::kAbsent ? Operand{} : dense(source(id)).at;
}

Array Emitter::scratch(const graph::Shape& shape) {
  return row_major_array(take_scratch(core::product(shape) * int64_t{sizeof(float)}), shape);
}

size_t Emitter::matrix(ValueId id, const MatrixShape& shape, int64_t vectors,
                       const std::string& role) {
  program_.matrices.push_back(
      {id, shape, core::trim(step_->module + " " + step_->name + " " + role), vectors});
  return program_.matrices.size() - 1;
}

void Emitter::copy(const Array& from, const Array& to, int64_t element_bytes) {
  emit(Copy{from.at, to.at, element_bytes, simplify(from, to)});
}

Array Emitter::with_strides(const Array& array, const graph::Shape& strides) {
  if (graph::same_layout(array.shape, array.strides, strides)) return array;
  Array result{scratch(array.shape).at, array.shape, strides};
  copy(array, result);
  return result;
}

void Emitter::map(graph::Mapping mapping, const Array& x, const Array& to) {
  emit(Map{
      mapping, with_strides(x.broadcast_to(to.shape), to.strides).at, {}, to.at, to.elements()});
}

void Emitter::map(graph::Mapping mapping, const Array& x, const Array& y, const Array& to) {
  const Operand first = with_strides(x.broadcast_to(to.shape), to.strides).at;
  const Operand second = with_strides(y.broadcast_to(to.shape), to.strides).at;
  emit(Map{mapping, first, second, to.at, to.elements()});
}

}  // namespace torch_accel::pim
