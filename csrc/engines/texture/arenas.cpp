#include "engines/texture/arenas.h"

#include <numeric>

namespace torch_accel::texture {
namespace {

// Each tenant takes the lowest gap of the first arena that has one.
Arenas first_fit(const std::vector<Tenant>& tenants, int64_t limit) {
  Arenas arenas;
  const auto offset_of = [&](const Tenant* tenant) { return arenas.spots[tenant->slot].offset; };
  std::vector<Calendar> calendars;
  for (const Tenant& tenant : tenants) {
    for (size_t index = 0;; ++index) {
      if (index == calendars.size()) {
        calendars.emplace_back();
        arenas.sizes.push_back(0);
      }
      int64_t offset = 0;
      std::vector<const Tenant*> neighbours = calendars[index].meeting(tenant);
      std::ranges::sort(neighbours, {}, offset_of);
      for (const Tenant* other : neighbours) {
        if (offset + tenant.bytes <= offset_of(other)) break;
        offset = std::max(offset, offset_of(other) + other->bytes);
      }
      if (offset > 0 && offset + tenant.bytes > limit) continue;
      arenas.spots[tenant.slot] = {index, offset};
      arenas.sizes[index] = std::max(arenas.sizes[index], offset + tenant.bytes);
      calendars[index].add(tenant);
      break;
    }
  }
  return arenas;
}

int64_t total_of(const Arenas& arenas) {
  return std::reduce(arenas.sizes.begin(), arenas.sizes.end());
}

}  // namespace

void sort_largest_first(std::vector<Tenant>& tenants) {
  std::ranges::sort(tenants, {}, [](const Tenant& t) { return std::pair(-t.bytes, t.slot); });
}

int64_t largest_live_set(std::span<const Tenant> tenants) {
  std::vector<int64_t> live{0};
  for (const Tenant& tenant : tenants) {
    live.resize(std::max<size_t>(live.size(), tenant.last + 2));
    live[tenant.first] += tenant.bytes;
    live[tenant.last + 1] -= tenant.bytes;
  }
  std::partial_sum(live.begin(), live.end(), live.begin());
  return std::ranges::max(live);
}

// Largest first is not always best. Each further try starts with the tenant that ended up highest.
Arenas fill_arenas(std::vector<Tenant> tenants, int64_t limit) {
  constexpr int kMostTries = 8;
  const int64_t good_enough = largest_live_set(tenants) * 21 / 20;
  sort_largest_first(tenants);
  Arenas best;
  for (int attempt = 0; attempt < kMostTries; ++attempt) {
    Arenas arenas = first_fit(tenants, limit);
    const auto highest = std::ranges::max_element(tenants, {}, [&](const Tenant& tenant) {
      return arenas.spots[tenant.slot].offset + tenant.bytes;
    });
    if (attempt == 0 || total_of(arenas) < total_of(best)) best = std::move(arenas);
    if (highest == tenants.begin() || total_of(best) <= good_enough) break;
    std::rotate(tenants.begin(), highest, highest + 1);
  }
  return best;
}

}  // namespace torch_accel::texture
