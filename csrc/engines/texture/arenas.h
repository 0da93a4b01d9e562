#pragma once

#include <algorithm>
#include <map>
#include <vector>

#include "engines/texture/form.h"

namespace torch_accel::texture {

// An activation, and the first and last waves that use it.
struct Tenant {
  SlotId slot = kNoSlot;
  int64_t first = -1;
  int64_t last = -1;
  int64_t bytes = 0;
};

// The tenants of one store. Finding those that live at some time takes no look at most others.
class Calendar {
 public:
  void add(const Tenant& tenant) {
    for (int64_t page = tenant.first / kPageWaves; page <= tenant.last / kPageWaves; ++page) {
      pages_[page].push_back(&tenant);
    }
  }

  [[nodiscard]] std::vector<const Tenant*> meeting(const Tenant& tenant) const {
    std::vector<const Tenant*> found;
    const auto end = pages_.upper_bound(tenant.last / kPageWaves);
    for (auto page = pages_.lower_bound(tenant.first / kPageWaves); page != end; ++page) {
      for (const Tenant* other : page->second) {
        const int64_t from = std::max(tenant.first, other->first);
        if (from / kPageWaves == page->first && from <= std::min(tenant.last, other->last)) {
          found.push_back(other);
        }
      }
    }
    return found;
  }

 private:
  static constexpr int64_t kPageWaves = 32;
  std::map<int64_t, std::vector<const Tenant*>> pages_;
};

void sort_largest_first(std::vector<Tenant>& tenants);
int64_t largest_live_set(std::span<const Tenant> tenants);

// Blocks of memory in which tenants that are never live at once may overlap.
struct Arenas {
  struct Spot {
    size_t arena = 0;
    int64_t offset = 0;
  };

  std::vector<int64_t> sizes;
  std::map<SlotId, Spot> spots;
};

// No arena is larger than `limit`, unless one tenant is.
Arenas fill_arenas(std::vector<Tenant> tenants, int64_t limit);

}  // namespace torch_accel::texture
