#include "pim/engine.h"

#include "graph/builder.h"
#include "graph/plan.h"
#include "pim/host_kernels_impl.h"
#include "pim/host_target.h"
#include "support/sandbox.h"
#include "support/vector_frame.h"

namespace torch_accel::pim {
namespace {

using graph::ValueId;
using testing::Floats;
using testing::VectorFrame;

struct Problem {
  int64_t steps, batch, inputs, hidden;
  graph::LstmParams params;
  bool bias = true;
};

graph::Graph lstm_graph(const Problem& p) {
  graph::Builder builder;
  const int64_t sweeps = p.params.layers * p.params.directions;
  std::vector ids{builder.input({p.params.batch_first ? graph::Shape{p.batch, p.steps, p.inputs}
                                                      : graph::Shape{p.steps, p.batch, p.inputs}}),
                  builder.input({{sweeps, p.batch, p.hidden}}),
                  builder.input({{sweeps, p.batch, p.hidden}})};
  for (int64_t sweep = 0; sweep < sweeps; ++sweep) {
    const int64_t inputs = sweep < p.params.directions ? p.inputs : p.hidden * p.params.directions;
    ids.push_back(builder.input({{4 * p.hidden, inputs}}));
    ids.push_back(builder.input({{4 * p.hidden, p.hidden}}));
    for (int i = 0; i < 2; ++i) ids.push_back(p.bias ? builder.input({{4 * p.hidden}}) : -1);
  }
  const auto outputs = builder.step(graph::Op::kLstm, ids, p.params);
  return std::move(builder).finish(outputs);
}

// The textbook equations, in doubles, for one batch entry.
void reference_step(VectorFrame& frame, const ValueId* weights, std::span<const float> x,
                    std::span<float> h, std::span<float> c) {
  std::vector<double> gates(4 * h.size());
  for (size_t row = 0; row < gates.size(); ++row) {
    for (size_t k = 0; k < x.size(); ++k)
      gates[row] += frame[weights[0]][row * x.size() + k] * x[k];
    for (size_t k = 0; k < h.size(); ++k)
      gates[row] += frame[weights[1]][row * h.size() + k] * h[k];
    if (weights[2] != graph::kAbsent) gates[row] += frame[weights[2]][row] + frame[weights[3]][row];
  }
  for (size_t unit = 0; unit < h.size(); ++unit) {
    const auto gate = [&](size_t index) { return gates[index * h.size() + unit]; };
    const auto sigmoid = [](double value) { return 1 / (1 + std::exp(-value)); };
    c[unit] =
        static_cast<float>(sigmoid(gate(1)) * c[unit] + sigmoid(gate(0)) * std::tanh(gate(2)));
    h[unit] = static_cast<float>(sigmoid(gate(3)) * std::tanh(c[unit]));
  }
}

std::array<Floats, 3> reference(const Problem& p, const graph::Step& step, VectorFrame& frame) {
  Floats x = frame[step.inputs[0]];
  Floats h = frame[step.inputs[1]];
  Floats c = frame[step.inputs[2]];
  const int64_t directions = p.params.directions;
  for (int64_t layer = 0; layer < p.params.layers; ++layer) {
    const int64_t inputs = std::ssize(x) / (p.steps * p.batch);
    Floats y(p.steps * p.batch * directions * p.hidden);
    for (int64_t i = 0; i < directions * p.steps * p.batch; ++i) {
      const int64_t direction = i / p.batch / p.steps;
      const int64_t sweep = layer * directions + direction;
      const int64_t time = direction == 0 ? i / p.batch : 2 * p.steps - 1 - i / p.batch;
      const int64_t entry = i % p.batch;
      const bool batch_first = p.params.batch_first && layer == 0;
      const int64_t row = batch_first ? entry * p.steps + time : time * p.batch + entry;
      const int64_t state = (sweep * p.batch + entry) * p.hidden;
      reference_step(frame, &step.inputs[3 + 4 * sweep], std::span(x).subspan(row * inputs, inputs),
                     std::span(h).subspan(state, p.hidden), std::span(c).subspan(state, p.hidden));
      std::copy_n(&h[state], p.hidden,
                  &y[((time * p.batch + entry) * directions + direction) * p.hidden]);
    }
    x = y;
  }
  return {x, h, c};
}

// The tiles of AVX-512 in whatever instructions this file is compiled to, for CPUs without it.
constexpr HostKernels kEmulatedWideKernels = Kernels<16, 24>::table();

std::vector<const HostKernels*> all_kernels() {
  std::vector<const HostKernels*> all{&kEmulatedWideKernels};
  for (const core::Isa isa : core::supported_isas()) all.push_back(&host_kernels(isa));
  return all;
}

class EveryIsa : public ::testing::TestWithParam<const HostKernels*> {
 protected:
  void prepare(const Problem& next, float spread = 0.3F) {
    problem = next;
    const std::array<const graph::Engine*, 1> engines{&engine};
    graph::Context context{{}, 0};
    context.settings.placement = core::Placement::kAlways;
    plan = std::make_unique<graph::Plan>(lstm_graph(problem), engines, context);
    frame = std::make_unique<VectorFrame>(plan->graph(), spread);
    core::reset_counters();
  }

  [[nodiscard]] const graph::Step& step() const { return plan->graph().nodes.front().head(); }

  void expect_reference_results() {
    plan->stages().front().executable->run(*frame);
    const auto want = reference(problem, step(), *frame);
    for (size_t i = 0; i < want.size(); ++i) {
      EXPECT_TRUE(testing::are_close((*frame)[step().outputs[i]], want.at(i))) << "output " << i;
    }
  }

  Engine engine{std::make_unique<HostTarget>(*GetParam())};
  Problem problem{};
  std::unique_ptr<graph::Plan> plan;
  std::unique_ptr<VectorFrame> frame;
};

TEST_P(EveryIsa, MatchesTheReferenceInEveryForm) {
  for (const Problem& each : std::vector<Problem>{{1, 1, 1, 1, {}},
                                                  {1, 1, 16, 32, {}},
                                                  {7, 1, 5, 17, {}, false},
                                                  {3, 7, 33, 15, {3, 1, true}},
                                                  {4, 2, 9, 20, {2, 2, true}},
                                                  {250, 1, 3, 6, {1, 2, false}},
                                                  {2, 130, 4, 5, {}},
                                                  {3, 5, 70, 130, {}}}) {
    SCOPED_TRACE(core::concat(each.steps, " steps, batch ", each.batch, ", hidden ", each.hidden));
    prepare(each);
    expect_reference_results();
    EXPECT_EQ(testing::counter("pim_ops"), 1);
  }
}

TEST_P(EveryIsa, LoadsEachMatrixOnce) {
  prepare({2, 1, 8, 8, {2, 1, false}});
  for (int call = 0; call < 3; ++call) expect_reference_results();
  EXPECT_EQ(testing::counter("pim_weight_loads"), 4);
}

TEST_P(EveryIsa, ReadsRestlessWeightsInPlace) {
  prepare({3, 7, 37, 21, {}});
  constexpr int kCalls = 10;
  for (int call = 0; call < kCalls; ++call) {
    for (const size_t matrix : {3, 4}) frame->edit(step().inputs[matrix])[call] += 0.5F;
    expect_reference_results();
  }
  EXPECT_LT(testing::counter("pim_weight_loads"), kCalls);
}

TEST_P(EveryIsa, GatesSaturateAndKeepNan) {
  prepare({1, 6, 1, 19, {}});
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  frame->edit(step().inputs[0]) = {1e4F, -1e30F, kInfinity, -kInfinity, std::nanf(""), 300};
  expect_reference_results();
}

INSTANTIATE_TEST_SUITE_P(Pim, EveryIsa, ::testing::ValuesIn(all_kernels()));

TEST(Simd, ActivationsAreWithinAFewUlps) {
  using V = Simd<4>;
  for (int i = -3000; i <= 3000; ++i) {
    const float x = std::copysign(std::pow(1.01F, static_cast<float>(std::abs(i)) - 2640), i);
    const double sigmoid = 1 / (1 + std::exp(-double{x}));
    EXPECT_NEAR(V::sigmoid(V::splat(x))[0], sigmoid, 4e-7 * sigmoid) << x;
    EXPECT_NEAR(V::tanh(V::splat(x))[0], std::tanh(double{x}), 4e-7 * std::abs(std::tanh(x))) << x;
  }
}

}  // namespace
}  // namespace torch_accel::pim
