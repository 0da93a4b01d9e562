#include "engines/pim/sim/timing_checker.h"

#include <algorithm>

#include "core/error.h"

namespace torch_accel::pim::sim {
namespace {

// One for each Command::Kind, in its order, and two that cut across them.
constexpr uint32_t kAct = 1 << 0;
constexpr uint32_t kPre = 1 << 1;
constexpr uint32_t kRd = 1 << 2;
constexpr uint32_t kWr = 1 << 3;
constexpr uint32_t kMode = 1 << 4;
constexpr uint32_t kWrGb = 1 << 5;
constexpr uint32_t kMac = 1 << 6;
constexpr uint32_t kRdMac = 1 << 7;
constexpr uint32_t kStepsUnits = 1 << 8;
constexpr uint32_t kOpensModeRow = 1 << 9;

constexpr uint32_t kReads = kRd | kMac | kRdMac;
constexpr uint32_t kWrites = kWr | kWrGb;
constexpr uint32_t kAny = ~0U;

constexpr int64_t kLongAgo = -(int64_t{1} << 40);

[[noreturn]] void reject(const Command& command, const std::string& problem) {
  throw core::Error("the simulated ", command.name(), " at cycle ", command.cycle, " ", problem);
}

void require_gap(const Command& command, std::string_view rule, int64_t since, int64_t gap) {
  if (command.cycle - since >= gap) return;
  reject(command, core::concat("breaks ", rule, ": it follows after ", command.cycle - since,
                               " cycles instead of ", gap));
}

}  // namespace

TimingChecker::TimingChecker(const Preset& preset) : preset_(preset), open_rows_(preset.banks) {
  const Timing& t = preset.timing;
  const int64_t written = t.cwl + t.bl;
  rules_ = {
      {"tRCD_RD", kAct, kRd | kMac, Scope::kBank, t.rcd_rd},
      {"tRCD_WR", kAct, kWr, Scope::kBank, t.rcd_wr},
      {"tRAS", kAct, kPre, Scope::kBank, t.ras},
      {"tRP", kPre, kAct | kMode, Scope::kBank, t.rp},
      {"tRC", kAct, kAct, Scope::kBank, t.rc},
      {"tRTP", kRd | kMac, kPre, Scope::kBank, t.rtp},
      {"tWR", kWr, kPre, Scope::kBank, written + t.wr},
      {"tRRD", kAct, kAct, Scope::kChannel, t.rrd},
      {"tCCD_S", kReads | kWrites, kReads | kWrites, Scope::kChannel, t.ccd_s},
      {"tCCD_L", kRd | kWr, kRd | kWr, Scope::kGroup, t.ccd_l},
      {"tWTR_S", kWrites, kReads, Scope::kChannel, written + t.wtr_s},
      {"tWTR_L", kWrites, kReads, Scope::kGroup, written + t.wtr_l},
      {"the turn from reading to writing", kReads, kWrites, Scope::kChannel,
       t.cl + t.bl + 2 - t.cwl},
      {"tUNIT", kStepsUnits, kStepsUnits, Scope::kChannel, t.unit},
      {"tMODE", kOpensModeRow, kAct, Scope::kChannel, t.mode},
      {"tMODE", kMode, kAny, Scope::kChannel, t.mode},
      {"the rate of one command a cycle", kAny, kAny, Scope::kChannel, 1},
  };
  latest_.assign(rules_.size(), std::vector(preset.banks, kLongAgo));
  activations_.fill(kLongAgo);
}

uint32_t TimingChecker::traits_of(const Command& command) const {
  uint32_t traits = 1U << static_cast<int>(command.kind);
  if (command.all_banks && (traits & (kReads | kWr)) != 0) traits |= kStepsUnits;
  if (traits == kAct && preset_.is_programmed() && command.row <= kToSingleBankRow)
    traits |= kOpensModeRow;
  return traits;
}

bool TimingChecker::reaches(const Command& command, int64_t bank, Scope scope) const {
  if (command.all_banks || scope == Scope::kChannel || bank == command.bank) return true;
  return scope == Scope::kGroup && preset_.group_of(bank) == preset_.group_of(command.bank);
}

void TimingChecker::check(const Command& command) {
  check_rows(command);
  const uint32_t traits = traits_of(command);
  for (size_t i = 0; i < rules_.size(); ++i) {
    const auto& [name, before, after, scope, gap] = rules_[i];
    // The whole channel shares one entry.
    const int64_t banks = scope == Scope::kChannel ? 1 : preset_.banks;
    for (int64_t bank = 0; ((before | after) & traits) != 0 && bank < banks; ++bank) {
      if (!reaches(command, bank, scope)) continue;
      if ((traits & after) != 0) require_gap(command, name, latest_[i][bank], gap);
      if ((traits & before) != 0) latest_[i][bank] = command.cycle;
    }
  }
  if ((traits & kAct) == 0) return;
  require_gap(command, "tFAW", activations_.front(), preset_.timing.faw);
  std::ranges::rotate(activations_, activations_.begin() + 1);
  activations_.back() = command.cycle;
}

void TimingChecker::check_rows(const Command& command) {
  const int64_t banks = command.all_banks ? preset_.banks_per_unit : preset_.banks;
  if (command.bank >= banks || command.row >= preset_.rows)
    reject(command, "is outside the memory");
  const uint32_t traits = traits_of(command);
  for (int64_t bank = 0; bank < preset_.banks; ++bank) {
    if (!reaches(command, bank, Scope::kBank)) continue;
    std::optional<int64_t>& open = open_rows_[bank];
    if ((traits & (kAct | kMode)) != 0 && open) reject(command, "finds a row open");
    if ((traits & (kPre | kRd | kWr | kMac)) != 0 && open != command.row) {
      reject(command, "finds its row closed");
    }
    if ((traits & kAct) != 0) open = command.row;
    if ((traits & kPre) != 0) open.reset();
  }
}

}  // namespace torch_accel::pim::sim
