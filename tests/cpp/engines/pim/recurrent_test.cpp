#include "core/half.h"
#include "engines/pim/every_isa.h"

namespace torch_accel::testing {
namespace {

using graph::Cell;
using graph::kAbsent;
using graph::ValueId;
using Doubles = std::vector<double>;

struct Problem {
  Cell cell;
  int64_t steps, batch, inputs, hidden;
  int64_t directions = 1;
};

constexpr ValueId kX = 0;
constexpr ValueId kH = 1;
constexpr ValueId kC = 2;

// Of a direction's input weights. The hidden weights and the two biases follow.
constexpr ValueId first_weight(int64_t direction) {
  return static_cast<ValueId>(3 + 4 * direction);
}

graph::Graph layer(const Problem& p) {
  graph::Builder builder;
  const int64_t rows = gates_of(p.cell) * p.hidden;
  std::vector ids{builder.input({{p.steps, p.batch, p.inputs}}),
                  builder.input({{p.directions, p.batch, p.hidden}}),
                  builder.input({{p.directions, p.batch, p.hidden}})};
  if (p.cell != Cell::kLstm) ids.back() = kAbsent;
  for (int64_t direction = 0; direction < p.directions; ++direction) {
    ids.insert(ids.end(), {builder.input({{rows, p.inputs}}), builder.input({{rows, p.hidden}}),
                           builder.input({{rows}}), builder.input({{rows}}), kAbsent});
  }
  const auto outputs =
      builder.step(graph::Op::kRecurrent, ids,
                   graph::RecurrentParams{.cell = p.cell, .directions = p.directions});
  return std::move(builder).finish(outputs);
}

Doubles affine(const Floats& weights, const Floats& bias, std::span<const float> x) {
  Doubles sums(bias.begin(), bias.end());
  for (size_t row = 0; row < sums.size(); ++row) {
    for (size_t k = 0; k < x.size(); ++k) sums[row] += double{weights[row * x.size() + k]} * x[k];
  }
  return sums;
}

// The textbook equations, for one batch entry.
void reference_step(Cell cell, const Doubles& a, const Doubles& b, std::span<float> h,
                    std::span<float> c) {
  for (size_t i = 0; i < h.size(); ++i) {
    const auto sum = [&](size_t gate) { return a[gate * h.size() + i] + b[gate * h.size() + i]; };
    const auto gate = [&](size_t index) { return 1 / (1 + std::exp(-sum(index))); };
    if (cell == Cell::kLstm) {
      c[i] = static_cast<float>(gate(1) * c[i] + gate(0) * std::tanh(sum(2)));
      h[i] = static_cast<float>(gate(3) * std::tanh(c[i]));
    } else if (cell == Cell::kGru) {
      const double candidate = std::tanh(a[2 * h.size() + i] + gate(0) * b[2 * h.size() + i]);
      h[i] = static_cast<float>((1 - gate(1)) * candidate + gate(1) * h[i]);
    } else {
      h[i] = static_cast<float>(cell == Cell::kTanh ? std::tanh(sum(0)) : std::max(sum(0), 0.0));
    }
  }
}

std::vector<Floats> reference(const Problem& p, const std::vector<Floats>& in) {
  Floats y(p.steps * p.batch * p.directions * p.hidden);
  Floats h = in[kH];
  Floats c = in[kC];
  for (int64_t i = 0; i < p.directions * p.steps * p.batch; ++i) {
    const int64_t direction = i / p.batch / p.steps;
    const int64_t time = direction == 0 ? i / p.batch : 2 * p.steps - 1 - i / p.batch;
    const int64_t row = time * p.batch + i % p.batch;
    const int64_t state = (direction * p.batch + i % p.batch) * p.hidden;
    const auto own_h = std::span(h).subspan(state, p.hidden);
    const ValueId w = first_weight(direction);
    reference_step(
        p.cell, affine(in[w], in[w + 2], std::span(in[kX]).subspan(row * p.inputs, p.inputs)),
        affine(in[w + 1], in[w + 3], own_h), own_h, std::span(c).subspan(state, p.hidden));
    std::ranges::copy(own_h, &y[(row * p.directions + direction) * p.hidden]);
  }
  if (p.cell != Cell::kLstm) return {y, h};
  return {y, h, c};
}

void expect_results(const graph::Graph& graph, const VectorFrame& frame,
                    const std::vector<Floats>& want) {
  for (size_t i = 0; i < want.size(); ++i)
    EXPECT_TRUE(are_close(frame[graph.outputs[i]], want[i])) << i;
}

TEST_P(EveryIsa, RecurrentLayersMatchTheReference) {
  for (const Cell cell : {Cell::kLstm, Cell::kGru, Cell::kTanh, Cell::kRelu}) {
    for (const Problem& p : std::vector<Problem>{{cell, 1, 1, 1, 1},
                                                 {cell, 1, 1, 16, 32},
                                                 {cell, 3, 7, 33, 15, 2},
                                                 {cell, 130, 1, 3, 66, 2},
                                                 {cell, 2, 130, 4, 5},
                                                 {cell, 4, 2, 9, 200},
                                                 {cell, 3, 3, 70, 130}}) {
      SCOPED_TRACE(
          core::concat(static_cast<int>(cell), ": ", p.steps, "x", p.batch, "x", p.hidden));
      prepare(layer(p), 0.08F);
      run();
      expect_results(plan->graph(), *frame, reference(p, frame->values()));
    }
  }
}

TEST_P(EveryIsa, ThreadsGiveTheSameBitsAsALoneOneThatDoesTheirShares) {
  const Problem p{Cell::kLstm, 9, 1, 20, 200};
  prepare(layer(p), 0.1F);
  frame->threads = 3;
  run();
  const Floats together = output(0);
  frame->works_alone = true;
  run();
  EXPECT_EQ(output(0), together);
  expect_results(plan->graph(), *frame, reference(p, frame->values()));
}

TEST_P(EveryIsa, LoadsEachMatrixOnce) {
  prepare(layer({Cell::kGru, 2, 1, 8, 8, 2}));
  for (int call = 0; call < 3; ++call) run();
  EXPECT_EQ(counter("pim_weight_loads"), 4);
  EXPECT_EQ(counter("pim_ops"), 3);
}

TEST_P(EveryIsa, ReadsRestlessWeightsInPlace) {
  const Problem p{Cell::kLstm, 3, 7, 37, 21};
  prepare(layer(p));
  constexpr int kCalls = 10;
  for (int call = 0; call < kCalls; ++call) {
    for (const ValueId matrix : {0, 1}) frame->edit(first_weight(0) + matrix)[call] += 0.5F;
    run();
    expect_results(plan->graph(), *frame, reference(p, frame->values()));
  }
  EXPECT_LT(counter("pim_weight_loads"), kCalls);
}

TEST_P(EveryIsa, GatesSaturateAndKeepNan) {
  for (const Cell cell : {Cell::kLstm, Cell::kGru, Cell::kTanh}) {
    const Problem p{cell, 1, 6, 1, 19};
    prepare(layer(p));
    frame->edit(kX) = {1e4F, -1e30F, INFINITY, -INFINITY, std::nanf(""), 300};
    run();
    expect_results(plan->graph(), *frame, reference(p, frame->values()));
  }
}

TEST_P(EveryIsa, Fp16RoundsOnlyTheMatricesThatFit) {
  // With this many vectors the weights are packed even where pages cannot be tracked.
  const Problem p{Cell::kLstm, 5, 8, 40, 70};
  context.settings.precision = core::Precision::kFp16;
  prepare(layer(p));
  frame->edit(first_weight(0)).front() = 1e5F;
  run();
  std::vector<Floats> rounded = frame->values();
  for (float& weight : rounded[first_weight(0) + 1])
    weight = core::from_half(core::to_half(weight));
  expect_results(plan->graph(), *frame, reference(p, rounded));
  EXPECT_FALSE(are_close(output(0), reference(p, frame->values())[0]));
}

}  // namespace
}  // namespace torch_accel::testing
