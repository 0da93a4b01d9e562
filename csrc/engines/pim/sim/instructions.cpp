#include "engines/pim/sim/instructions.h"

namespace torch_accel::pim::sim {
namespace {

// Visits the fields after the opcode from the low bits up, each with its width.
template <typename Instruction, typename Visit>
void for_each_field(Instruction& instruction, const Visit& visit) {
  if (instruction.opcode == Opcode::kJump) {
    visit(instruction.offset, 5);
    visit(instruction.repeats, 23);
    return;
  }
  for (auto* operand : {&instruction.to, &instruction.a, &instruction.b, &instruction.c}) {
    visit(operand->file, 3);
    visit(operand->index, 3);
  }
  visit(instruction.is_aligned, 1);
  visit(instruction.has_relu, 1);
}

constexpr int kOpcodeBits = 4;

}  // namespace

uint32_t encode(const UnitInstruction& instruction) {
  auto word = static_cast<uint32_t>(instruction.opcode);
  int shift = kOpcodeBits;
  for_each_field(instruction, [&](auto field, int bits) {
    word |= static_cast<uint32_t>(field) << shift;
    shift += bits;
  });
  return word;
}

UnitInstruction decode(uint32_t word) {
  const auto take = [&]<typename Field>(Field& field, int bits) {
    field = static_cast<Field>(word & ((1U << bits) - 1));
    word >>= bits;
  };
  UnitInstruction instruction;
  take(instruction.opcode, kOpcodeBits);
  for_each_field(instruction, take);
  return instruction;
}

}  // namespace torch_accel::pim::sim
