#pragma once

#include <cstdint>
#include <vector>

#include "graph/ir.h"

namespace torch_accel::pim {

// A program says what to compute, in numbered slots and element offsets. It holds no address and
// knows no target.

using Slot = int32_t;
constexpr Slot kNoSlot = -1;

// Rows indexed by time step and batch entry.
struct Sequence {
  Slot slot = kNoSlot;
  int64_t offset = 0;
  int64_t step_stride = 0;
  int64_t batch_stride = 0;
};

// One direction of one LSTM layer over a whole sequence.
struct LstmSweep {
  int64_t steps = 0;
  int64_t batch = 0;
  int64_t inputs = 0;
  int64_t hidden = 0;
  bool backwards = false;

  // Indices into Program::matrices.
  size_t input_weights = 0;
  size_t hidden_weights = 0;
  Slot input_bias = kNoSlot;
  Slot hidden_bias = kNoSlot;

  Sequence x;
  Sequence y;
  // States are [batch, hidden], at `state_offset` in their slots. `last_h` may be kNoSlot.
  Slot first_h = kNoSlot;
  Slot first_c = kNoSlot;
  Slot last_h = kNoSlot;
  Slot last_c = kNoSlot;
  int64_t state_offset = 0;
};

struct Program {
  enum class Role : uint8_t { kInput, kOutput, kScratch };

  struct Buffer {
    Role role;
    graph::ValueId value;  // kAbsent for scratch.
    int64_t elements;
  };

  std::vector<Buffer> buffers;           // By slot.
  std::vector<graph::ValueId> matrices;  // Weights that should be resident.
  std::vector<LstmSweep> sweeps;         // In order.
};

// The program for an lstm or lstm_cell step.
Program lower(const graph::Graph& graph, const graph::Step& step);

}  // namespace torch_accel::pim
