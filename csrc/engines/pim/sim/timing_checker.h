#pragma once

#include <optional>
#include <vector>

#include "engines/pim/sim/command.h"

namespace torch_accel::pim::sim {

// Holds one channel's commands against the DRAM's rules. It shares nothing with the controller:
// that one books when each command is next allowed, and this one looks back through a table of
// gaps.
class TimingChecker {
 public:
  explicit TimingChecker(const Preset& preset);

  // Throws core::Error, which names the rule that the command breaks.
  void check(const Command& command);

 private:
  // Whose earlier commands count.
  enum class Scope : uint8_t { kBank, kGroup, kChannel };
  struct Rule {
    std::string_view name;
    uint32_t before, after;  // Sets of traits.
    Scope scope;
    int64_t gap;
  };

  [[nodiscard]] uint32_t traits_of(const Command& command) const;
  [[nodiscard]] bool reaches(const Command& command, int64_t bank, Scope scope) const;
  void check_rows(const Command& command);

  const Preset& preset_;
  std::vector<Rule> rules_;
  std::vector<std::vector<int64_t>> latest_;  // By rule and bank: the cycle of its `before`.
  std::vector<std::optional<int64_t>> open_rows_;
  std::array<int64_t, 4> activations_{};  // The oldest first.
};

}  // namespace torch_accel::pim::sim
