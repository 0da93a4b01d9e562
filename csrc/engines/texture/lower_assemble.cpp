// Joins, padding and copies.

#include "engines/texture/lower.h"
#include "graph/inference.h"

namespace torch_accel::texture {
namespace {

// Where a piece is read and where it is written, with the same shape.
struct Move {
  Emitter::Source from;
  graph::Value to;

  [[nodiscard]] Axes roles() const { return usual_roles(to.shape.size()); }
};

// The moves' places among the texels of `whole`, if each has whole slices to itself.
std::optional<std::vector<View>> windows_in(const Form& whole, const std::vector<Move>& moves) {
  std::vector<View> windows;
  for (const Move& move : moves) {
    const auto window = view_within(kNoSlot, whole, form_of(move.to, move.roles()));
    if (!window) return std::nullopt;
    const int64_t end = window->origin[kChannel] + window->shape[kChannel];
    if (end % kTexelLanes != 0 && end != whole.shape[kChannel]) return std::nullopt;
    windows.push_back(*window);
  }
  return windows;
}

}  // namespace

void lower_assemble(Emitter& out, const graph::Step& step) {
  const auto& [places, background] = std::get<graph::AssembleParams>(step.params);
  const graph::ValueId id = step.outputs[0];
  const graph::Value& result = out.graph()[id];
  std::vector<Move> moves;
  for (size_t i = 0; i < places.size(); ++i) {
    Move& move = moves.emplace_back(Move{out.source(step.inputs[i]), {}});
    move.to = {
        .shape = move.from.layout.shape, .strides = places[i].strides, .offset = places[i].offset};
    graph::require(merge_axes(std::array{&move.from.layout, &move.to}),
                   "a copy has more than four axes");
  }
  if (moves.size() == 1 && out.share_texels(id, moves[0].from, moves[0].to)) return;

  const bool has_texels = result.shape.size() <= Axes().size();
  const Form whole = has_texels ? form_of(result, usual_roles(result.shape.size())) : Form{};
  if (auto windows = has_texels ? windows_in(whole, moves) : std::nullopt) {
    const View y = out.write(id, whole);
    if (background) out.add({step.name, Elementwise{}, {.constant = *background}, y});
    for (size_t i = 0; i < moves.size(); ++i) {
      const View x = out.read(moves[i].from, moves[i].roles(), Emitter::Reader::kElementwise);
      (*windows)[i].slot = y.slot;
      out.add({step.name, Elementwise{}, x, (*windows)[i]});
    }
    return;
  }

  const SlotId floats = out.write_floats(id);
  if (background) {
    const Form all{{1, 1, 1, result.elements()}, {0, 0, 0, 1}};
    out.add({step.name,
             Conversion{false, floats, all},
             {.shape = all.shape, .constant = *background},
             {}});
  }
  for (const Move& move : moves) {
    const View x = out.read(move.from, move.roles());
    out.add({step.name, Conversion{false, floats, form_of(move.to, move.roles())}, x, {}});
  }
}

}  // namespace torch_accel::texture
