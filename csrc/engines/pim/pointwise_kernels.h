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

  static void map(graph::Mapping mapping, const float* x, const float* y, float* to,
                  int64_t count) {
    const Arrays all{x, mapping.function >= graph::Function::kAdd ? y : x, to, count};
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

  struct Arrays {
    const float* x;
    const float* y;
    float* to;
    int64_t count;

    template <typename Formula>
    void map(Formula formula) const {
      int64_t i = 0;
      for (; i + kWidth <= count; i += kWidth) store(to + i, formula(load(x + i), load(y + i)));
      if (i == count) return;
      float last_x[kWidth]{};
      float last_y[kWidth]{};
      for (int lane = 0; lane < count - i; ++lane) {
        last_x[lane] = x[i + lane];
        last_y[lane] = y[i + lane];
      }
      store(last_x, formula(load(last_x), load(last_y)));
      for (int lane = 0; lane < count - i; ++lane) to[i + lane] = last_x[lane];
    }
  };
};

}  // namespace
}  // namespace torch_accel::pim::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
