#pragma once

#include <span>
#include <vector>

#include "engines/pim/sim/instructions.h"
#include "engines/pim/sim/preset.h"

// The units of one channel, lane by lane, for the reference simulator.

namespace torch_accel::pim::sim {

// Each has its own vector registers. They run one program in lockstep, an instruction a command.
class ProgrammedUnits {
 public:
  explicit ProgrammedUnits(const Preset& preset) : preset_(preset), units_(preset.units()) {}

  // A write to the register row.
  void write_registers(int64_t column, const Burst& data);
  void restart();
  // `bursts` has what the command addresses in each unit's banks, and `address` says which of the
  // open row's bursts that is. `bus` is null for a read.
  void step(std::span<Burst* const> bursts, int64_t address, const Burst* bus);

 private:
  struct Unit {
    std::array<Burst, kRegisters> grf_a{}, grf_b{};
  };

  UnitInstruction next_instruction();
  Burst& register_of(Unit& unit, const UnitInstruction& instruction, UnitOperand operand,
                     int64_t address) const;
  [[nodiscard]] Burst compute(const UnitInstruction& instruction, const Burst& before,
                              const std::array<Burst, 3>& operands) const;

  const Preset& preset_;
  std::vector<Unit> units_;
  Burst scalars_{};  // SRF_M, then SRF_A.
  UnitProgram program_{};
  std::array<uint32_t, kProgramWords> jumps_taken_{};
  size_t counter_ = 0;
};

// They share a buffer of inputs. Products, tree and accumulator are float32, and a sum is rounded
// to the format when it is read.
class TreeUnits {
 public:
  explicit TreeUnits(const Preset& preset)
      : format_(preset.format), inputs_(preset.input_bursts()), sums_(preset.units()) {}

  void write_inputs(int64_t column, const Burst& data) { inputs_.at(column) = data; }
  void multiply(std::span<Burst* const> bursts, int64_t address);
  // Of 16 units, which start again from zero.
  Burst take_sums(int64_t column);

 private:
  Format format_;
  std::vector<Burst> inputs_;
  std::vector<float> sums_;
};

}  // namespace torch_accel::pim::sim
