#include "engines/pim/sim/units.h"

#include <cstring>
#include <utility>

#include "core/error.h"
#include "engines/pim/sim/tiling.h"

namespace torch_accel::pim::sim {
namespace {

using File = UnitOperand::File;

Burst in_every_lane(uint16_t value) {
  Burst burst;
  burst.fill(value);
  return burst;
}

}  // namespace

void ProgrammedUnits::write_registers(int64_t column, const Burst& data) {
  if (column < kProgramColumns) {
    std::memcpy(&program_.at(column * kProgramWords / kProgramColumns), data.data(), kBurstBytes);
  } else {
    scalars_ = data;
  }
}

void ProgrammedUnits::restart() {
  counter_ = 0;
  jumps_taken_ = {};
}

UnitInstruction ProgrammedUnits::next_instruction() {
  while (true) {
    const UnitInstruction instruction = decode(program_.at(counter_));
    if (instruction.opcode == Opcode::kExit) throw core::Error("the units' program has ended");
    if (instruction.opcode != Opcode::kJump) {
      ++counter_;
      return instruction;
    }
    if (jumps_taken_.at(counter_)++ < instruction.repeats) {
      counter_ -= instruction.offset;
    } else {
      jumps_taken_.at(counter_++) = 0;
    }
  }
}

Burst& ProgrammedUnits::register_of(Unit& unit, const UnitInstruction& instruction,
                                    UnitOperand operand, int64_t address) const {
  const auto index = [&](int64_t aligned) {
    return instruction.is_aligned ? aligned : operand.index;
  };
  const int64_t inputs = preset_.input_bursts();
  if (operand.file == File::kGrfA) return unit.grf_a.at(index(address % inputs));
  if (operand.file == File::kGrfB)
    return unit.grf_b.at(index(address / inputs % accumulators_of(preset_)));
  throw core::Error("an instruction writes a scalar or the bus, or reads the bus without data");
}

void ProgrammedUnits::step(std::span<Burst* const> bursts, int64_t address, const Burst* bus) {
  const UnitInstruction instruction = next_instruction();
  if (instruction.opcode == Opcode::kNop) return;
  if (instruction.to.file == File::kBank && bus == nullptr)
    throw core::Error("a read cannot write a bank");
  for (size_t i = 0; i < units_.size(); ++i) {
    const auto vector = [&](UnitOperand operand) -> Burst& {
      return operand.file == File::kBank ? *bursts[i]
                                         : register_of(units_[i], instruction, operand, address);
    };
    const auto read = [&](UnitOperand operand) {
      if (operand.file == File::kSrfMul) return in_every_lane(scalars_.at(operand.index));
      if (operand.file == File::kSrfAdd)
        return in_every_lane(scalars_.at(kRegisters + operand.index));
      return operand.file == File::kBus && bus != nullptr ? *bus : vector(operand);
    };
    Burst& to = vector(instruction.to);
    to = compute(instruction, to, {read(instruction.a), read(instruction.b), read(instruction.c)});
  }
}

Burst ProgrammedUnits::compute(const UnitInstruction& instruction, const Burst& before,
                               const std::array<Burst, 3>& operands) const {
  const Format format = preset_.format;
  const auto add = [&](uint16_t x, uint16_t y) {
    return narrow(format, widen(format, x) + widen(format, y));
  };
  const auto multiply = [&](uint16_t x, uint16_t y) {
    return narrow(format, widen(format, x) * widen(format, y));
  };
  const auto& [a, b, c] = operands;
  const auto in_lane = [&](size_t i) -> uint16_t {
    switch (instruction.opcode) {
      case Opcode::kAdd:
        return add(a[i], b[i]);
      case Opcode::kMul:
        return multiply(a[i], b[i]);
      case Opcode::kMac:
        return add(before[i], multiply(a[i], b[i]));
      case Opcode::kMad:
        return add(multiply(a[i], b[i]), c[i]);
      default:
        return instruction.has_relu && widen(format, a[i]) < 0 ? 0 : a[i];
    }
  };
  Burst result;
  for (size_t i = 0; i < kLanes; ++i) result[i] = in_lane(i);
  return result;
}

void TreeUnits::multiply(std::span<Burst* const> bursts, int64_t address) {
  const Burst& inputs = inputs_[address % inputs_.size()];
  for (size_t unit = 0; unit < sums_.size(); ++unit) {
    std::array<float, kLanes> terms{};
    for (size_t i = 0; i < kLanes; ++i)
      terms[i] = widen(format_, (*bursts[unit])[i]) * widen(format_, inputs[i]);
    for (size_t count = kLanes / 2; count > 0; count /= 2) {
      for (size_t i = 0; i < count; ++i) terms[i] = terms[2 * i] + terms[2 * i + 1];
    }
    sums_[unit] += terms[0];
  }
}

Burst TreeUnits::take_sums(int64_t column) {
  Burst burst{};
  for (size_t unit = column * kLanes, i = 0; i < kLanes && unit < sums_.size(); ++i, ++unit) {
    burst[i] = narrow(format_, std::exchange(sums_[unit], 0));
  }
  return burst;
}

}  // namespace torch_accel::pim::sim
