#pragma once

#include <functional>
#include <string_view>

#include "engines/pim/sim/preset.h"

namespace torch_accel::pim::sim {

// What a controller sends to one channel.
struct Command {
  enum class Kind : uint8_t {
    kActivate,
    kPrecharge,
    kRead,
    kWrite,
    // The dedicated commands of units with a tree.
    kSwitchMode,
    kWriteInputs,
    kMultiply,
    kReadSums,
  };
  static constexpr size_t kKinds = static_cast<size_t>(Kind::kReadSums) + 1;

  // What the host puts on the data bus, or takes from it.
  enum class Data : uint8_t { kNone, kIgnored, kWeights, kProgram, kInputs, kResults };

  Kind kind{};
  // An all-bank command opens or closes every bank. Its `bank` chooses among each unit's own.
  bool all_banks = false;
  int64_t bank = 0;
  int64_t row = 0;
  int64_t column = 0;
  Data data = Data::kNone;
  int64_t index = 0;  // Which burst of the inputs, or which of the channel's outputs.
  int64_t cycle = 0;

  [[nodiscard]] std::string_view name() const {
    constexpr std::array<std::string_view, kKinds> kNames{"ACT",  "PRE",   "RD",  "WR",
                                                          "MODE", "WR_GB", "MAC", "RD_MAC"};
    return kNames.at(static_cast<size_t>(kind));
  }
  // Whether the units multiply a burst of their banks.
  [[nodiscard]] bool multiplies() const {
    return kind == Kind::kMultiply || (kind == Kind::kRead && all_banks);
  }
};

using CommandSink = std::function<void(const Command&)>;

}  // namespace torch_accel::pim::sim
