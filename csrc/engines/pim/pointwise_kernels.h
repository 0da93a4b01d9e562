#pragma once

#include "engines/pim/host_kernels.h"
#include "engines/pim/layout.h"
#include "engines/pim/simd_math.h"

namespace torch_accel::pim {
namespace {  // NOLINT(misc-anonymous-namespace-in-header): see simd.h.

template <int Lanes>
class PointwiseKernels {
 public:
  static void apply_gates(graph::Cell cell, const GateOperands& operands) {
    if (cell == graph::Cell::kLstm) return lstm(operands);
    if (cell == graph::Cell::kGru) return gru(operands);
    for (int64_t i = 0; i < kGroupRows; i += Lanes) {
      const Floats sum = V::load(operands.input_sums + i) + V::load(operands.hidden_sums + i);
      V::store(operands.next_h + i,
               cell == graph::Cell::kTanh ? M::tanh(sum) : M::at_least(sum, 0));
    }
  }

  static void map(graph::Mapping mapping, const float* x, const float* y, float* to,
                  int64_t count) {
    if (mapping.function >= graph::Function::kAdd) return map_binary(mapping, {x, y, to, count});
    map_unary(mapping, {x, x, to, count});
  }

 private:
  using V = Simd<Lanes>;
  using M = SimdMath<Lanes>;
  using Floats = V::Floats;
  using Function = graph::Function;
  static constexpr int kVectors = kBankRows / Lanes;

  // PyTorch's order of gates: input, forget, cell, output.
  static void lstm(const GateOperands& at) {
    Floats cells[kVectors];
    const auto gate = [&](int64_t index, int v) {
      const int64_t i = index * kBankRows + v * Lanes;
      return V::load(at.input_sums + i) + V::load(at.hidden_sums + i);
    };
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) {
      cells[v] = M::sigmoid(gate(1, v)) * V::load(at.c + v * Lanes) +
                 M::sigmoid(gate(0, v)) * M::tanh(gate(2, v));
    }
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) {
      V::store(at.c + v * Lanes, cells[v]);
      V::store(at.next_h + v * Lanes, M::sigmoid(gate(3, v)) * M::tanh(cells[v]));
    }
  }

  // Reset, update, candidate.
  static void gru(const GateOperands& at) {
#pragma GCC unroll 4
    for (int64_t lane = 0; lane < kBankRows; lane += Lanes) {
      const auto input = [&](int64_t i) { return V::load(at.input_sums + i * kBankRows + lane); };
      const auto hidden = [&](int64_t i) { return V::load(at.hidden_sums + i * kBankRows + lane); };
      const Floats candidate = M::tanh(input(2) + M::sigmoid(input(0) + hidden(0)) * hidden(2));
      const Floats update = M::sigmoid(input(1) + hidden(1));
      V::store(at.next_h + lane, (V::load(at.h + lane) - candidate) * update + candidate);
    }
  }

  struct Arrays {
    const float* x;
    const float* y;
    float* to;
    int64_t count;

    template <typename Formula>
    void binary(Formula formula) const {
      int64_t i = 0;
      for (; i + Lanes <= count; i += Lanes)
        V::store(to + i, formula(V::load(x + i), V::load(y + i)));
      if (i == count) return;
      Floats last_x{};
      Floats last_y{};
      for (int lane = 0; lane < count - i; ++lane) {
        last_x[lane] = x[i + lane];
        last_y[lane] = y[i + lane];
      }
      const Floats last = formula(last_x, last_y);
      for (int lane = 0; lane < count - i; ++lane) to[i + lane] = last[lane];
    }

    template <typename Formula>
    void unary(Formula formula) const {
      binary([&](Floats value, Floats /*same*/) { return formula(value); });
    }
  };

  static Floats hardsigmoid(Floats x) { return M::at_most(M::at_least(x + 3.0F, 0), 6) / 6.0F; }

  static Floats gelu_tanh(Floats x) {
    return 0.5F * x * (1.0F + M::tanh(0.797884561F * (x + 0.044715F * x * x * x)));
  }

  static Floats softplus(Floats x, float beta, float threshold) {
    return x * beta > threshold ? x : M::log1p(M::exp(x * beta)) / beta;
  }

  static void map_unary(graph::Mapping mapping, const Arrays& all) {
    const float a = mapping.a;
    const float b = mapping.b;
    switch (mapping.function) {
      case Function::kAffine:
        return all.unary([=](Floats x) { return x * a + b; });
      case Function::kClamp:
        return all.unary([=](Floats x) { return M::at_most(M::at_least(x, a), b); });
      case Function::kLeakyRelu:
        return all.unary([=](Floats x) { return x > 0.0F ? x : x * a; });
      case Function::kElu:
        return all.unary([=](Floats x) { return x > 0.0F ? x : M::expm1(x) * a; });
      case Function::kSoftplus:
        return all.unary([=](Floats x) { return softplus(x, a, b); });
      case Function::kLog:
        return all.unary([=](Floats x) { return M::log(x) * a; });
      case Function::kLog1p:
        return all.unary([](Floats x) { return M::log1p(x); });
      case Function::kExp:
        return all.unary([](Floats x) { return M::exp(x); });
      case Function::kSigmoid:
        return all.unary([](Floats x) { return M::sigmoid(x); });
      case Function::kTanh:
        return all.unary([](Floats x) { return M::tanh(x); });
      case Function::kSilu:
        return all.unary([](Floats x) { return x * M::sigmoid(x); });
      case Function::kGelu:
        return all.unary([](Floats x) { return x * M::normal_cdf(x); });
      case Function::kGeluTanh:
        return all.unary([](Floats x) { return gelu_tanh(x); });
      case Function::kHardsigmoid:
        return all.unary([](Floats x) { return hardsigmoid(x); });
      case Function::kHardswish:
        return all.unary([](Floats x) { return x * hardsigmoid(x); });
      case Function::kAbs:
        return all.unary([](Floats x) { return M::abs(x); });
      case Function::kSquare:
        return all.unary([](Floats x) { return x * x; });
      case Function::kSqrt:
        return all.unary([](Floats x) { return V::sqrt(x); });
      case Function::kRsqrt:
        return all.unary([](Floats x) { return 1.0F / V::sqrt(x); });
      default:
        return all.unary([](Floats x) { return 1.0F / x; });
    }
  }

  static void map_binary(graph::Mapping mapping, const Arrays& all) {
    switch (mapping.function) {
      case Function::kAdd:
        return all.binary([a = mapping.a](Floats x, Floats y) { return x + a * y; });
      case Function::kMultiply:
        return all.binary([](Floats x, Floats y) { return x * y; });
      case Function::kDivide:
        return all.binary([](Floats x, Floats y) { return x / y; });
      case Function::kMaximum:
        return all.binary([](Floats x, Floats y) { return ((x > y) | M::is_nan(x)) ? x : y; });
      case Function::kMinimum:
        return all.binary([](Floats x, Floats y) { return ((x < y) | M::is_nan(x)) ? x : y; });
      default:
        return all.binary([](Floats x, Floats y) { return x > 0.0F ? x : x * y; });
    }
  }
};

}  // namespace
}  // namespace torch_accel::pim
