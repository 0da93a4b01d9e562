#include "engines/pim/sim/controller.h"

#include <algorithm>
#include <span>

namespace torch_accel::pim::sim {
namespace {

using Kind = Command::Kind;

// The bus rests while it changes direction.
constexpr int64_t kBusTurnaround = 2;

void delay(int64_t& time, int64_t until) { time = std::max(time, until); }

bool is_write(const Command& command) {
  return command.kind == Kind::kWrite || command.kind == Kind::kWriteInputs;
}

bool is_plain(const Command& command) {
  return command.kind == Kind::kRead || command.kind == Kind::kWrite;
}

bool uses_cells(const Command& command) { return is_plain(command) || command.multiplies(); }

bool steps_units(const Command& command) {
  return command.all_banks && command.kind != Kind::kWriteInputs;
}

// All of them, or the one at `index`.
template <typename Items>
auto reached(Items& items, const Command& command, int64_t index) {
  return command.all_banks ? std::span(items) : std::span(items).subspan(index, 1);
}

}  // namespace

Controller::Controller(const Preset& preset, CommandSink sink)
    : preset_(preset),
      sink_(std::move(sink)),
      banks_(preset.banks),
      group_reads_(preset.bank_groups),
      group_writes_(preset.bank_groups) {}

int64_t Controller::earliest(const Command& command) const {
  int64_t time = any_;
  const auto wait_for = [&](int64_t Bank::* allowed) {
    for (const Bank& bank : reached(banks_, command, command.bank)) delay(time, bank.*allowed);
  };
  if (command.kind == Kind::kActivate || command.kind == Kind::kSwitchMode) {
    wait_for(&Bank::activate);
    return std::max(time, command.kind == Kind::kActivate ? activate_ : data_end_);
  }
  if (command.kind == Kind::kPrecharge) {
    wait_for(&Bank::precharge);
    return time;
  }
  if (uses_cells(command)) wait_for(is_write(command) ? &Bank::write : &Bank::read);
  const auto& groups = is_write(command) ? group_writes_ : group_reads_;
  delay(time, std::ranges::max(reached(groups, command, preset_.group_of(command.bank))));
  return steps_units(command) ? std::max(time, unit_step_) : time;
}

void Controller::issue(Command command) {
  command.cycle = earliest(command);
  any_ = command.cycle + (command.kind == Kind::kSwitchMode ? preset_.timing.mode : 1);
  if (command.kind == Kind::kActivate || command.kind == Kind::kPrecharge) {
    note_row_command(command);
  } else if (command.kind != Kind::kSwitchMode) {
    note_column_command(command);
  }
  sink_(command);
}

void Controller::note_row_command(const Command& command) {
  const Timing& t = preset_.timing;
  const int64_t now = command.cycle;
  for (Bank& bank : reached(banks_, command, command.bank)) {
    if (command.kind == Kind::kActivate) {
      bank = {command.row, now + t.rc, now + t.ras, now + t.rcd_rd, now + t.rcd_wr};
    } else {
      bank.row = kClosed;
      delay(bank.activate, now + t.rp);
    }
  }
  if (command.kind == Kind::kPrecharge) return;
  activate_ = now + t.rrd;
  if (preset_.is_programmed() && command.row < kRegisterRow) delay(activate_, now + t.mode);
  activations_.push_back(now);
  if (activations_.size() == 4) {
    delay(activate_, activations_.front() + t.faw);
    activations_.pop_front();
  }
}

void Controller::note_column_command(const Command& command) {
  const Timing& t = preset_.timing;
  const int64_t now = command.cycle;
  const int64_t data_end = now + (is_write(command) ? t.cwl : t.cl) + t.bl;
  if (command.data != Command::Data::kNone) delay(data_end_, data_end);
  if (steps_units(command)) unit_step_ = now + t.unit;
  for (int64_t group = 0; group < preset_.bank_groups; ++group) {
    const bool is_same = command.all_banks || group == preset_.group_of(command.bank);
    const int64_t next = now + (is_same && is_plain(command) ? t.ccd_l : t.ccd_s);
    delay(group_reads_[group], next);
    delay(group_writes_[group], next);
    if (is_write(command)) {
      delay(group_reads_[group], data_end + (is_same ? t.wtr_l : t.wtr_s));
    } else {
      delay(group_writes_[group], data_end + kBusTurnaround - t.cwl);
    }
  }
  if (!uses_cells(command)) return;
  for (Bank& bank : reached(banks_, command, command.bank)) {
    delay(bank.precharge, is_write(command) ? data_end + t.wr : now + t.rtp);
  }
}

int64_t Controller::finish_before(const Command& next) {
  any_ = std::max({earliest(next), data_end_, unit_step_, std::ranges::max(group_reads_)});
  // Nor may the window of four activations reach into what follows.
  if (!activations_.empty()) delay(any_, activations_.back() + preset_.timing.faw);
  return any_;
}

}  // namespace torch_accel::pim::sim
