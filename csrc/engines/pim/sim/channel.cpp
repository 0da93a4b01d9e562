#include "engines/pim/sim/channel.h"

#include "core/error.h"

namespace torch_accel::pim::sim {

using Kind = Command::Kind;

Burst Channel::accept(const Command& command, const Burst& data) {
  if (command.kind == Kind::kSwitchMode) {
    mode_ = mode_ == Mode::kPim ? Mode::kSingleBank : Mode::kPim;
    return {};
  }
  if (command.all_banks == (mode_ == Mode::kSingleBank)) {
    throw core::Error("the simulated ", command.name(), " at cycle ", command.cycle,
                      " comes in the wrong mode");
  }
  switch (command.kind) {
    case Kind::kActivate:
      break;
    case Kind::kPrecharge:
      if (preset_.is_programmed()) close_row(command.row);
      break;
    case Kind::kWriteInputs:
      trees_.write_inputs(command.column, data);
      break;
    case Kind::kReadSums:
      return trees_.take_sums(command.column);
    default:
      if (command.all_banks) {
        access_all_banks(command, data);
      } else if (command.kind == Kind::kWrite) {
        cell(command.bank, command) = data;
      } else {
        return cell(command.bank, command);
      }
  }
  return {};
}

void Channel::close_row(int64_t row) {
  if (row == kToAllBankRow) mode_ = Mode::kAllBank;
  if (row == kToSingleBankRow && mode_ == Mode::kAllBank) mode_ = Mode::kSingleBank;
  if (row == kToPimRow && mode_ == Mode::kAllBank) {
    mode_ = Mode::kPim;
    programmed_.restart();
  }
}

Burst& Channel::cell(int64_t bank, const Command& command) {
  return rows_.try_emplace({bank, command.row}, preset_.columns()).first->second.at(command.column);
}

void Channel::access_all_banks(const Command& command, const Burst& data) {
  const bool is_write = command.kind == Kind::kWrite;
  if (is_write && command.row == kRegisterRow)
    return programmed_.write_registers(command.column, data);
  std::vector<Burst*> bursts;
  for (int64_t unit = 0; unit < preset_.units(); ++unit) {
    bursts.push_back(&cell(unit * preset_.banks_per_unit + command.bank, command));
  }
  const int64_t address = command.bank * preset_.columns() + command.column;
  if (command.kind == Kind::kMultiply) {
    trees_.multiply(bursts, address);
  } else if (mode_ == Mode::kPim) {
    programmed_.step(bursts, address, is_write ? &data : nullptr);
  } else if (is_write) {
    for (Burst* burst : bursts) *burst = data;
  }
}

}  // namespace torch_accel::pim::sim
