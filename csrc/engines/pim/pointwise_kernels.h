// Included once for each instruction set; see cpu/dispatch.h.

#include "cpu/simd_math.h"
#include "engines/pim/host_kernels.h"
#include "engines/pim/layout.h"

HWY_BEFORE_NAMESPACE();
namespace torch_accel::pim::HWY_NAMESPACE {
namespace {  // NOLINT(misc-anonymous-namespace-in-header): GCC then inlines more.

using namespace cpu::HWY_NAMESPACE;

class PointwiseKernels {
 public:
  static void apply_gates(graph::Cell cell, const GateOperands& operands) {
    if (cell == graph::Cell::kLstm) return lstm(operands);
    if (cell == graph::Cell::kGru) return gru(operands);
    for (int64_t i = 0; i < kGroupRows; i += kWidth) {
      const Floats sum = load(operands.input_sums + i) + load(operands.hidden_sums + i);
      store(operands.next_h + i, cell == graph::Cell::kTanh ? tanh(sum) : at_least(sum, 0));
    }
  }

  static void map(graph::Mapping mapping, Block<float> x, Block<float> y, const Destination& to) {
    const Arrays all{x, mapping.function >= graph::Function::kAdd ? y : x, to};
    const float a = mapping.a;
    const float b = mapping.b;
#define TORCH_ACCEL_CASE(name, ...) \
  case graph::Function::name:       \
    return all.map([=](Floats x, [[maybe_unused]] Floats y) HWY_ATTR { return __VA_ARGS__; });
    switch (mapping.function) { TORCH_ACCEL_MAP_FUNCTIONS(TORCH_ACCEL_CASE) }
#undef TORCH_ACCEL_CASE
  }

 private:
  static constexpr int kVectors = kBankRows / kWidth;

  // PyTorch's order of gates: input, forget, cell, output.
  static void lstm(const GateOperands& at) {
    Floats cells[kVectors];
    Floats outputs[kVectors];
    const auto gate = [&](int64_t index, int v) HWY_ATTR {
      const int64_t i = index * kBankRows + v * kWidth;
      return load(at.input_sums + i) + load(at.hidden_sums + i);
    };
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) {
      cells[v] =
          sigmoid(gate(1, v)) * load(at.c + v * kWidth) + sigmoid(gate(0, v)) * tanh(gate(2, v));
      outputs[v] = sigmoid(gate(3, v));
    }
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) {
      store(at.c + v * kWidth, cells[v]);
      store(at.next_h + v * kWidth, outputs[v] * tanh(cells[v]));
    }
  }

  // Reset, update, candidate.
  static void gru(const GateOperands& at) {
#pragma GCC unroll 4
    for (int64_t lane = 0; lane < kBankRows; lane += kWidth) {
      const auto input = [&](int64_t i)
                             HWY_ATTR { return load(at.input_sums + i * kBankRows + lane); };
      const auto hidden = [&](int64_t i)
                              HWY_ATTR { return load(at.hidden_sums + i * kBankRows + lane); };
      const Floats candidate = tanh(input(2) + sigmoid(input(0) + hidden(0)) * hidden(2));
      const Floats update = sigmoid(input(1) + hidden(1));
      store(at.next_h + lane, (load(at.h + lane) - candidate) * update + candidate);
    }
  }

  // One row of an operand. A constant one is a vector that is read again and again.
  struct Row {
    HWY_ALIGN float lanes[kWidth];
    const float* first;
    int64_t step;

    HWY_INLINE Row(const Block<float>& block, int64_t index)
        : first(block.first + index * block.row_stride), step(block.column_stride) {
      if (step != 0) return;
      store(lanes, splat(*first));
      first = lanes;
    }
  };

  struct Arrays {
    Block<float> x, y;
    Destination to;

    template <typename Formula>
    void map(Formula formula) const {
      const int64_t count = to.columns;
      for (int64_t row = 0; row < to.rows; ++row) {
        const Row xs(x, row);
        const Row ys(y, row);
        const float* a = xs.first;
        const float* b = ys.first;
        float* results = to.first + row * to.row_stride;
        int64_t i = 0;
        for (; i + kWidth <= count; i += kWidth, a += xs.step * kWidth, b += ys.step * kWidth)
          store(results + i, formula(load(a), load(b)));
        if (i == count) continue;
        store_first(results + i, formula(load_first(a, count - i), load_first(b, count - i)),
                    count - i);
      }
    }
  };
};

}  // namespace
}  // namespace torch_accel::pim::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
