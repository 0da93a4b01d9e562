#pragma once

#include <deque>
#include <vector>

#include "engines/pim/sim/command.h"

namespace torch_accel::pim::sim {

// Sends one channel's commands in order, each in the first cycle that the timings allow.
class Controller {
 public:
  static constexpr int64_t kClosed = -1;

  Controller(const Preset& preset, CommandSink sink);

  [[nodiscard]] int64_t earliest(const Command& command) const;
  void issue(Command command);
  [[nodiscard]] int64_t open_row(int64_t bank) const { return banks_[bank].row; }

  // Waits until all data has crossed the bus and `next` could be sent. Returns that cycle.
  int64_t finish_before(const Command& next);

 private:
  // All times are the first cycle at which such a command is allowed.
  struct Bank {
    int64_t row = kClosed;
    int64_t activate = 0, precharge = 0, read = 0, write = 0;
  };

  void note_row_command(const Command& command);
  void note_column_command(const Command& command);

  const Preset& preset_;
  CommandSink sink_;
  std::vector<Bank> banks_;
  std::vector<int64_t> group_reads_, group_writes_;
  std::deque<int64_t> activations_;  // The last three.
  int64_t any_ = 0, activate_ = 0, unit_step_ = 0, data_end_ = 0;
};

}  // namespace torch_accel::pim::sim
