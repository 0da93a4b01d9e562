#include "engines/pim/sim/cost.h"

#include <utility>

#include "engines/pim/sim/scheduler.h"
#include "engines/pim/sim/timing_checker.h"

namespace torch_accel::pim::sim {

void Cost::count(const Preset& preset, const Command& command, int64_t channels) {
  if (command.data != Command::Data::kNone) bus_bytes += channels * kBurstBytes;
  if (command.multiplies()) bank_bytes += channels * preset.units() * kBurstBytes;
}

ShapeCosts measure(const Preset& preset, const Tiling& tiling) {
  TimingChecker checker(preset);
  Cost counted;
  Scheduler scheduler(preset, [&](const Command& command) {
    checker.check(command);
    counted.count(preset, command, tiling.channels);
  });
  const auto cost_of = [&](int64_t cycles) {
    counted.cycles = cycles;
    return std::exchange(counted, {});
  };
  const Cost row = cost_of(scheduler.load_row(preset.first_free_row()));
  const Cost first = cost_of(scheduler.multiply(tiling, true));
  const Cost product = cost_of(scheduler.multiply(tiling, false));
  return {product, row * tiling.weight_rows, first.cycles - product.cycles};
}

}  // namespace torch_accel::pim::sim
