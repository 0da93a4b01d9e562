#include "engines/pim/sim/residency.h"

#include <algorithm>

namespace torch_accel::pim::sim {

int64_t Residency::meet(const std::shared_ptr<Claim>& claim) {
  claim->latest_use = ++uses_;
  if (claim->is_met) return 0;
  claim->is_met = true;
  std::vector<std::shared_ptr<Claim>> living{claim};
  int64_t wanted = claim->rows;
  for (const auto& other : met_) {
    if (auto held = other.lock()) wanted += living.emplace_back(std::move(held))->rows;
  }
  std::ranges::sort(living, std::greater<>(), &Claim::latest_use);
  int64_t evicted = 0;
  for (; wanted > rows_; ++evicted, living.pop_back()) {
    living.back()->is_met = false;
    wanted -= living.back()->rows;
  }
  met_.assign(living.begin(), living.end());
  return evicted;
}

int64_t Residency::rows_in_use() const {
  int64_t rows = 0;
  for (const auto& claim : met_) {
    if (const auto held = claim.lock()) rows += held->rows;
  }
  return rows;
}

}  // namespace torch_accel::pim::sim
