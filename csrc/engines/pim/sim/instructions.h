#pragma once

#include <array>
#include <cstdint>

// The instruction set of programmed units. The nine instructions and their operands are those of
// HBM-PIM; the encoding is this project's own.

namespace torch_accel::pim::sim {

constexpr int64_t kRegisters = 8;  // In each of the four files.
constexpr int64_t kProgramWords = 32;
// In the register row, the program takes the first columns and the scalars the next.
constexpr int64_t kProgramColumns = 4;

using UnitProgram = std::array<uint32_t, kProgramWords>;

enum class Opcode : uint8_t {
  kExit,
  kNop,
  kJump,  // Back by `offset`, `repeats` times. It takes no command.
  kMove,  // to = a, or relu(a)
  kFill,  // to = a, from the bank or the bus
  kAdd,   // to = a + b
  kMul,   // to = a * b
  kMac,   // to += a * b
  kMad,   // to = a * b + c
};

struct UnitOperand {
  // kBank is the burst that the command addresses, and kBus the data that it brings.
  enum class File : uint8_t { kGrfA, kGrfB, kSrfMul, kSrfAdd, kBank, kBus };

  File file{};
  uint32_t index = 0;

  bool operator==(const UnitOperand&) const = default;
};

struct UnitInstruction {
  Opcode opcode{};
  UnitOperand to{}, a{}, b{}, c{};
  bool is_aligned = false;  // The command's address gives the indices into GRF_A and GRF_B.
  bool has_relu = false;
  uint32_t offset = 0;   // Below 2^5.
  uint32_t repeats = 0;  // Below 2^23.

  bool operator==(const UnitInstruction&) const = default;
};

uint32_t encode(const UnitInstruction& instruction);
UnitInstruction decode(uint32_t word);

}  // namespace torch_accel::pim::sim
