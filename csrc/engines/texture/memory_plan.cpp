#include "engines/texture/memory_plan.h"

#include <algorithm>
#include <set>

#include "core/arithmetic.h"
#include "engines/texture/arenas.h"

namespace torch_accel::texture {
namespace {

constexpr int64_t kAlignment = 128;

// The largest first.
std::vector<Tenant> tenants_of(const Program& program, const Variant& variant) {
  std::vector<Tenant> tenants(program.slots.size());
  for (int64_t index = 0; index < std::ssize(program.commands); ++index) {
    const Command& command = program.commands[index];
    const int64_t wave = program.wave_of(index);
    for (const SlotId id : {command.reads()[0], command.reads()[1], command.writes()}) {
      if (id == kNoSlot || !program.slots[id].is_activation()) continue;
      const int64_t first = tenants[id].slot == kNoSlot ? wave : tenants[id].first;
      tenants[id] = {id, first, wave, buffer_bytes(program.slots[id], variant)};
    }
  }
  std::erase_if(tenants, [](const Tenant& tenant) { return tenant.slot == kNoSlot; });
  sort_largest_first(tenants);
  return tenants;
}

int64_t unpadded_live_bytes(const Program& program, std::vector<Tenant> tenants,
                            const Variant& variant) {
  for (Tenant& tenant : tenants) {
    const Slot& slot = program.slots[tenant.slot];
    tenant.bytes = core::product(slot.shape) *
                   (slot.kind == Slot::Kind::kTexels ? variant.element_bytes() : 4);
  }
  return largest_live_set(tenants);
}

MemoryPlan with_buffers(MemoryPlan plan, std::vector<Tenant> tenants, int64_t limit) {
  const Arenas buffers = fill_arenas(std::move(tenants), limit);
  for (const auto& [slot, spot] : buffers.spots) {
    plan.homes[slot].store = static_cast<int>(plan.stores.size() + spot.arena);
    plan.homes[slot].placing.offset_bytes = spot.offset;
  }
  for (const int64_t bytes : buffers.sizes) plan.stores.push_back({bytes, {}});
  return plan;
}

// Each tenant takes the image that has to grow least for it, or a new one if that is less.
class ImagePlanner {
 public:
  // A new image gets as many slices side by side as fit `new_width`.
  ImagePlanner(const opencl::DeviceInfo& device, bool half, int64_t new_width)
      : device_(device), half_(half), new_width_(new_width) {}

  void add(const Tenant& tenant, const Axes& shape, MemoryPlan& plan) {
    Placing& placing = plan.homes[tenant.slot].placing;
    Option fresh = best_in({new_width_, 0, half_}, shape, placing.scope);
    if (fresh.image.width == 0) fresh = best_in({0, 0, half_}, shape, placing.scope);
    const Extent own = extent_of(shape, placing.scope, fresh.slice_shift);
    Option best{{own.width, own.height, half_}, fresh.slice_shift};
    best.growth = best.image.bytes();
    size_t chosen = tenants_.size();
    for (size_t index = 0; index < tenants_.size(); ++index) {
      if (!tenants_[index].meeting(tenant).empty()) continue;
      const Option option = best_in(plan.stores[index].image, shape, placing.scope);
      // On a tie the later image wins. It is smaller, and leaves the larger one free.
      if (option.growth <= best.growth) {
        best = option;
        chosen = index;
      }
    }
    if (chosen == tenants_.size()) {
      tenants_.emplace_back();
      plan.stores.emplace_back();
    }
    tenants_[chosen].add(tenant);
    plan.stores[chosen] = {best.image.bytes(), best.image};
    plan.homes[tenant.slot].store = static_cast<int>(chosen);
    placing.slice_shift = best.slice_shift;
  }

 private:
  struct Option {
    opencl::ImageFormat image;
    int slice_shift = 0;
    int64_t growth = std::numeric_limits<int64_t>::max();
  };

  [[nodiscard]] Option best_in(const opencl::ImageFormat& image, const Axes& shape,
                               Scope scope) const {
    Option best;
    for (int shift = 0; shift < slice_shifts(shape); ++shift) {
      const auto [width, height] = extent_of(shape, scope, shift);
      const opencl::ImageFormat grown{std::max(width, image.width), std::max(height, image.height),
                                      half_};
      if (!can_make(grown, device_)) continue;
      const int64_t growth = grown.bytes() - image.bytes();
      if (growth < best.growth) best = {grown, shift, growth};
    }
    return best;
  }

  const opencl::DeviceInfo& device_;
  bool half_;
  int64_t new_width_;
  std::vector<Calendar> tenants_;  // Of each image.
};

}  // namespace

int64_t buffer_bytes(const Slot& slot, const Variant& variant) {
  if (slot.kind != Slot::Kind::kTexels) return core::round_up(4 * slot.shape[kColumn], kAlignment);
  // A vector may be read from the last texel on.
  const int64_t elements = (texel_count(slot.shape) - 1) * kTexelLanes + variant.lanes();
  return core::round_up(elements * variant.element_bytes(), kAlignment);
}

int64_t MemoryPlan::bytes() const {
  int64_t total = 0;
  for (const Store& store : stores) total += store.bytes;
  return total;
}

MemoryPlan plan_memory(const Program& program, const std::vector<Scope>& scopes,
                       const Variant& variant, const opencl::DeviceInfo& device) {
  const std::vector<Tenant> tenants = tenants_of(program, variant);
  MemoryPlan empty{{}, {}, unpadded_live_bytes(program, tenants, variant)};
  for (const Scope scope : scopes) empty.homes.push_back({-1, {scope}});
  std::vector<Tenant> in_images;
  std::vector<Tenant> in_buffers;
  std::set<int64_t> widths{0};
  for (const Tenant& tenant : tenants) {
    const Scope scope = scopes[tenant.slot];
    empty.homes[tenant.slot].bytes = tenant.bytes;
    (scope == Scope::kGlobal ? in_buffers : in_images).push_back(tenant);
    if (scope == Scope::kGlobal) continue;
    widths.insert(extent_of(program.slots[tenant.slot].shape, scope).width);
  }

  // Wide images can take in wide values too, but waste more on odd counts of slices.
  std::optional<MemoryPlan> best;
  for (const int64_t width : widths) {
    MemoryPlan plan = empty;
    ImagePlanner images(device, variant.half, width);
    for (const Tenant& tenant : in_images)
      images.add(tenant, program.slots[tenant.slot].shape, plan);
    if (!best || plan.bytes() < best->bytes()) best = std::move(plan);
  }
  return with_buffers(*best, std::move(in_buffers), largest_allocation(device));
}

}  // namespace torch_accel::texture
