#pragma once

#include <cstdint>
#include <memory>
#include <vector>

namespace torch_accel::pim::sim {

// Which matrices are in the banks. Each takes its count of rows in every bank, and a command can
// address any row, so the room does not fragment.
class Residency {
 public:
  struct Claim {
    int64_t rows = 0;
    bool is_met = false;
    int64_t latest_use = 0;
  };

  explicit Residency(int64_t rows) : rows_(rows) {}

  // Meets the claim, at the cost of those that were used least recently. Returns their count.
  // A claim that dies gives its rows back.
  int64_t meet(const std::shared_ptr<Claim>& claim);
  [[nodiscard]] int64_t rows_in_use() const;

 private:
  int64_t rows_;
  int64_t uses_ = 0;
  // Weak, so that weights can die on any thread and under any lock.
  std::vector<std::weak_ptr<Claim>> met_;
};

}  // namespace torch_accel::pim::sim
