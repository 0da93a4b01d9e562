#include "engines/texture/host/memory.h"

#include <ranges>

namespace torch_accel::texture::host {
namespace {

constexpr int64_t kAlignment = 128;

class Placer {
 public:
  Placer(const Program& program, std::vector<Pass> passes, const Machine& machine)
      : program_(program), passes_(std::move(passes)), slots_(program.slots.size()) {
    for (SlotId id = 0; id < std::ssize(slots_); ++id) {
      const Axes& shape = program.slots[id].shape;
      slots_[id].own = {id, 0,
                        Image::interleaved(nullptr, shape, machine.pitch_of(shape[kChannel]))};
    }
    for (Pass& pass : passes_) {
      if (const auto* conversion = std::get_if<Conversion>(&pass.main().work)) {
        // The floats in that form become a slot like the others.
        const auto& [shape, strides, offset] = conversion->form;
        pass.views[conversion->to_texels ? kInput : kOutput] =
            view_of(static_cast<SlotId>(slots_.size()), shape, shape);
        slots_.push_back({{conversion->floats, offset, {nullptr, shape, strides}}});
      }
      for (size_t role = 0; role < kRoleCount; ++role) {
        const std::optional<View>& view = pass.views[role];
        if (!view || view->slot == kNoSlot) continue;
        slots_[view->slot].uses.emplace_back(&pass, static_cast<Role>(role));
        if (role == kOutput)
          slots_[slots_[view->slot].own.slot].written += core::product(view->shape);
      }
    }
  }

  Memory run() && {
    // A later copy has to know first where its own result lies.
    for (Pass& pass : std::views::reverse(passes_)) {
      if (pass.main().is_copy() && place_at_destination(pass)) pass = {};
    }
    for (Pass& pass : passes_) {
      if (!is_gone(pass) && place_at_source(pass)) pass = {};
    }
    std::erase_if(passes_, is_gone);
    overwrite_operands();

    Memory memory;
    for (const Pass& pass : passes_) {
      PlacedPass& placed = memory.passes.emplace_back(PlacedPass{pass, {}});
      for (size_t role = 0; role < kRoleCount; ++role) {
        if (const std::optional<View>& view = pass.views[role])
          placed.accesses[role] = resolve(*view);
      }
    }
    memory.tenants = tenants();
    std::erase_if(memory.tenants, [](const Tenant& tenant) { return tenant.slot == kNoSlot; });
    memory.arenas = fill_arenas(memory.tenants, std::numeric_limits<int64_t>::max());
    return memory;
  }

 private:
  struct Home {
    Access own;
    std::optional<View> host{};  // The part of another slot that it lies in.
    std::vector<std::pair<const Pass*, Role>> uses{};
    int64_t written = 0;  // By all passes together.
  };

  static bool is_gone(const Pass& pass) { return pass.commands[kMain] == nullptr; }

  [[nodiscard]] Access resolve(const View& view) const {
    if (view.slot == kNoSlot) return {kNoSlot, 0, {nullptr, view.shape, {}}, view.constant};
    const Home& home = slots_[view.slot];
    const Access whole = home.host ? resolve(*home.host) : home.own;
    const auto distance = [&](const Axes& step) {
      return std::inner_product(step.begin(), step.end(), whole.image.strides.begin(), int64_t{0});
    };
    const Axes strides{distance(view.steps[kBatch]),
                       view.broadcasts_channel ? 0 : whole.image.strides[kChannel],
                       distance(view.steps[kRow]), distance(view.steps[kColumn])};
    return {whole.slot, whole.offset + distance(view.origin), {nullptr, view.shape, strides}};
  }

  [[nodiscard]] bool is_free(const View& view) const {
    return view.slot != kNoSlot && view.slot < std::ssize(program_.slots) &&
           !slots_[view.slot].host && is_whole(view, program_);
  }

  // Whether the slot can lie there, but for the copy that is to go. Only a direct conv takes any
  // layout, and only for its input or its output.
  [[nodiscard]] bool can_lie_in(SlotId slot, const View& host, const Pass& copy, Role role) const {
    if (resolve(host).image.is_interleaved()) return true;
    const auto& uses = slots_[slot].uses;
    return uses.size() == 2 && std::ranges::all_of(uses, [&](const auto& use) {
             const Pass& pass = *use.first;
             if (&pass == &copy) return true;
             return !is_gone(pass) && use.second == role && pass.conv() != nullptr &&
                    !pass.winograd && !pass.views[kGate] &&
                    pass.commands[role == kInput ? kExpansion : kProjection] == nullptr;
           });
  }

  bool place_at_destination(const Pass& copy) {
    const View& from = copy.views[kInput].value();
    const View& to = copy.views[kOutput].value();
    const SlotId filled = slots_[to.slot].own.slot;
    // Otherwise some piece overwrites another.
    const bool is_written_once =
        slots_[filled].written == core::product(program_.slots[filled].shape);
    if (!is_free(from) || !is_written_once || !can_lie_in(from.slot, to, copy, kOutput))
      return false;
    slots_[from.slot].host = to;
    return true;
  }

  bool place_at_source(const Pass& copy) {
    const auto* conversion = std::get_if<Conversion>(&copy.main().work);
    if (conversion == nullptr || !conversion->to_texels) return false;
    const View& from = copy.views[kInput].value();
    const View& to = copy.views[kOutput].value();
    if (!is_free(to) || !can_lie_in(to.slot, from, copy, kInput)) return false;
    slots_[to.slot].host = from;
    return true;
  }

  // The sum then needs no memory that has to be fetched first.
  void overwrite_operands() {
    std::vector<Tenant> lives = tenants();
    for (int64_t index = 0; index < std::ssize(passes_); ++index) {
      const Pass& pass = passes_[index];
      const std::optional<View>& operand = pass.views[kOperand];
      const View& y = pass.views[kOutput].value();
      if (pass.conv() == nullptr || !operand || !is_free(y) || !is_whole(*operand, program_))
        continue;
      const SlotId home = resolve(*operand).slot;
      const auto lies_there = [&](Role role) {
        return pass.views[role] && resolve(*pass.views[role]).slot == home;
      };
      if (program_.slots[home].kind != Slot::Kind::kTexels || lives[home].last != index ||
          lies_there(kInput) || lies_there(kGate)) {
        continue;
      }
      slots_[y.slot].host = operand;
      lives[home].last = lives[y.slot].last;
    }
  }

  // By slot.
  [[nodiscard]] std::vector<Tenant> tenants() const {
    std::vector<Tenant> all(program_.slots.size());
    for (int64_t index = 0; index < std::ssize(passes_); ++index) {
      for (const std::optional<View>& view : passes_[index].views) {
        const SlotId id = view ? resolve(*view).slot : kNoSlot;
        if (id == kNoSlot || !program_.slots[id].is_activation()) continue;
        const Image& image = slots_[id].own.image;
        const int64_t bytes = image.pixels() * image.strides[kColumn] * int64_t{sizeof(float)};
        all[id] = {id, all[id].slot == kNoSlot ? index : all[id].first, index,
                   core::round_up(bytes, kAlignment)};
      }
    }
    return all;
  }

  const Program& program_;
  std::vector<Pass> passes_;
  std::vector<Home> slots_;
};

}  // namespace

Memory place_slots(const Program& program, std::vector<Pass> passes, const Machine& machine) {
  return Placer(program, std::move(passes), machine).run();
}

}  // namespace torch_accel::texture::host
