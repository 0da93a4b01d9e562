#pragma once

#include "engines/pim/sim/command.h"
#include "engines/pim/sim/tiling.h"

namespace torch_accel::pim::sim {

// Of commands that all of a matrix's channels take at the same time.
struct Cost {
  int64_t cycles = 0;
  int64_t bus_bytes = 0;
  int64_t bank_bytes = 0;  // That the units multiply, padding included.

  bool operator==(const Cost&) const = default;
  Cost operator*(int64_t times) const {
    return {cycles * times, bus_bytes * times, bank_bytes * times};
  }
  Cost& operator+=(const Cost& more) {
    return *this = {cycles + more.cycles, bus_bytes + more.bus_bytes, bank_bytes + more.bank_bytes};
  }
  // Adds what the command moves in that many channels.
  void count(const Preset& preset, const Command& command, int64_t channels);
};

// They depend only on the matrix's shape.
struct ShapeCosts {
  Cost product;  // Of one vector.
  Cost load;
  int64_t upload_cycles;
};

// Adds up the commands of each job, and checks their timing.
ShapeCosts measure(const Preset& preset, const Tiling& tiling);

}  // namespace torch_accel::pim::sim
