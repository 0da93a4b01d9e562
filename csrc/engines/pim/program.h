#pragma once

#include <cstdint>
#include <variant>
#include <vector>

#include "engines/pim/layout.h"
#include "graph/ops.h"

namespace torch_accel::pim {

// A program says what to compute, in numbered slots and offsets. It holds no address and knows no
// driver. Operands are dense row-major floats unless an instruction says otherwise.

using Slot = int32_t;
constexpr Slot kNoSlot = -1;
constexpr Slot kScratchSlot = 0;

struct Operand {
  Slot slot = kNoSlot;
  int64_t bytes = 0;  // The offset into the slot.

  [[nodiscard]] bool given() const { return slot != kNoSlot; }
  [[nodiscard]] Operand plus_floats(int64_t count) const {
    return {slot, bytes + count * int64_t{sizeof(float)}};
  }
};

// The only instruction with strides, which are in elements.
struct Copy {
  struct Axis {
    int64_t size, from_stride, to_stride;
  };
  Operand from, to;
  int64_t element_bytes;   // 2 or 4.
  std::vector<Axis> axes;  // The innermost last; at least two.
};

// To or from float32.
struct Convert {
  Operand from, to;
  graph::Type from_type, to_type;
  int64_t count;
};

struct Fill {
  Operand to;
  float value;
  int64_t count;
};

// `to` may be one of the operands.
struct Map {
  graph::Mapping mapping;
  Operand x, y, to;
  int64_t count;
};

// to[row] = the largest of x[row], or scale * its sum.
struct Reduce {
  Operand x, to;
  int64_t rows, length;
  bool takes_max;
  double scale;
};

constexpr int64_t kMostMatMulRows = 256;

// to[rows, units] = x[rows, inputs] * matrix + bias[units]?
struct MatMul {
  size_t matrix;  // An index into Program::matrices.
  Operand x, bias, to;
  int64_t rows;
};

// One direction of one recurrent layer over a whole sequence, whose rows are step by step.
struct Sweep {
  graph::Cell cell{};
  int64_t steps = 0;
  int64_t batch = 0;
  graph::Shape first_rows;  // Of each step and of the end, if steps differ in their batch.
  bool backwards = false;

  size_t input_weights = 0;
  size_t hidden_weights = 0;
  std::optional<size_t> projection;
  Operand input_bias, hidden_bias;

  Operand x, y;
  int64_t y_stride = 0;
  Operand first_h, first_c;
  Operand last_h, last_c;  // Those that are wanted.

  [[nodiscard]] int64_t first_row(int64_t step) const {
    return first_rows.empty() ? step * batch : first_rows[step];
  }
};

using Instruction = std::variant<Copy, Convert, Fill, Map, Reduce, MatMul, Sweep>;

struct Program {
  struct Buffer {
    graph::ValueId value;
    bool is_output;
  };
  struct Matrix {
    graph::ValueId value;
    MatrixShape shape;
    std::string name;     // For reports.
    int64_t vectors = 1;  // How many it multiplies in one run.
  };

  std::vector<Buffer> buffers;  // For the slots after kScratchSlot.
  int64_t scratch_bytes = 0;
  std::vector<Matrix> matrices;  // Weights that should be resident.
  std::vector<Instruction> instructions;
};

}  // namespace torch_accel::pim
