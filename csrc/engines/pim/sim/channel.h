#pragma once

#include <map>

#include "engines/pim/sim/command.h"
#include "engines/pim/sim/units.h"

namespace torch_accel::pim::sim {

// One channel of the memory, with its banks, its units and its mode. It knows nothing of matrices.
class Channel {
 public:
  explicit Channel(const Preset& preset) : preset_(preset), programmed_(preset), trees_(preset) {}

  // Obeys a command that brings `data`, and returns what it puts on the bus. Throws core::Error if
  // the command does not suit the mode.
  Burst accept(const Command& command, const Burst& data);

 private:
  enum class Mode : uint8_t { kSingleBank, kAllBank, kPim };

  void close_row(int64_t row);
  Burst& cell(int64_t bank, const Command& command);
  void access_all_banks(const Command& command, const Burst& data);

  const Preset& preset_;
  Mode mode_ = Mode::kSingleBank;
  std::map<std::pair<int64_t, int64_t>, std::vector<Burst>> rows_;  // By bank and row, once used.
  ProgrammedUnits programmed_;
  TreeUnits trees_;
};

}  // namespace torch_accel::pim::sim
