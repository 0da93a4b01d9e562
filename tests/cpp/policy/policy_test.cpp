#include "policy/policy.h"

#include <gtest/gtest.h>

#include "graph/builder.h"
#include "policy/stub_engine.h"

namespace torch_accel::policy {
namespace {

Rates aten_rates() { return {{{0, 2e-6, 0, 2e-11, 1e-10, 0}}}; }

TEST(Rules, TheScreenAndThePlacerAgreeOnAProduct) {
  for (const int64_t rows : {1, 8, 9, 300}) {
    Builder builder;
    const auto y = builder.step(Op::kMatMul,
                                {builder.input({{rows, 64}}), builder.input({{512, 64}}), kAbsent},
                                MatMulParams{});
    const Graph graph = std::move(builder).finish(y);
    const bool is_taken =
        !too_many_rows(graph, graph.nodes.back().head(),
                       {.settings = core::Settings(), .weights_recur = false}, false);
    EXPECT_EQ(is_taken, rows <= 8) << rows;
    EXPECT_EQ(interest_in_product(rows, 64, 512).meets_a_rule, is_taken) << rows;
  }
}

TEST(Rules, OnlyALongCallIsWorthMeasuring) {
  EXPECT_FALSE(interest_in_product(32, 64, 64));
  EXPECT_TRUE(interest_in_product(32, 1024, 1024).is_worth_measuring);
  EXPECT_FALSE(interest_in_product(1024, 1024, 1024));
  EXPECT_FALSE(interest_in_recurrent({Cell::kLstm, false, 65, 8, 8, 65 * 8}));
  EXPECT_TRUE(
      interest_in_recurrent({Cell::kLstm, false, 65, 8, 8, 100 * 65 * 8}).is_worth_measuring);
}

TEST(Rules, AConvThatTrainsOnTheDeviceIsNotMeasured) {
  const Shape input{1, 64, 56, 56};
  const Shape weight{64, 64, 3, 3};
  const Shape ones{1, 1};
  EXPECT_TRUE(interest_in_conv({input, weight, ones, true, false}).is_worth_measuring);
  EXPECT_FALSE(interest_in_conv({input, weight, ones, true, true}).is_worth_measuring);
  EXPECT_TRUE(interest_in_conv({input, weight, ones, false, false}).meets_a_rule);
}

TEST(Budget, ADeclinedCallIsLookedUpOnlyNowAndThen) {
  Budget budget(1, 256);
  const auto lookups = [&](uint64_t summary, bool is_declined) {
    int count = 0;
    for (int call = 0; call < 160; ++call) {
      if (!budget.allows_a_lookup(summary)) continue;
      budget.note_lookup(summary, is_declined);
      ++count;
    }
    return count;
  };
  EXPECT_EQ(lookups(7, true), 25);
  EXPECT_EQ(lookups(8, false), 160);
}

TEST(Budget, CallsPayForFurtherPlans) {
  Budget budget(4, 256);
  int plans = 0;
  for (int call = 0; call < 2560; ++call) {
    budget.note_call();
    plans += static_cast<int>(budget.spend_on_a_plan());
  }
  EXPECT_EQ(plans, 4 + 10);
}

// How many calls get no plan, if each of `blocks` modules in turn comes `repeats` times with each
// key.
int calls_that_wait(int blocks, int repeats, bool repeats_blocks) {
  Newcomers newcomers(repeats_blocks);
  std::array<char, 100> plans{};
  std::array<char, 8> callers{};
  int count = 0;
  for (uint64_t key = 0; key < plans.size(); ++key) {
    bool has_plan = false;
    for (int call = 0; call < blocks * repeats; ++call) {
      const void* caller = &callers.at(call % blocks);
      if (!has_plan && newcomers.admits(key + 1, caller)) {
        newcomers.note_plan(&plans.at(key), key + 1, caller, false);
        has_plan = true;
      }
      if (has_plan) newcomers.note_use(&plans.at(key), caller);
      count += static_cast<int>(!has_plan);
    }
  }
  return count;
}

TEST(Newcomers, OnlyBlocksThatSharePlansGetEachAtOnce) {
  EXPECT_EQ(calls_that_wait(2, 1, false), 0);
  EXPECT_EQ(calls_that_wait(1, 5, false), 99);
  EXPECT_EQ(calls_that_wait(1, 20, true), 99 * 15);
}

class Deciding : public ::testing::Test {
 protected:
  Decision decide(bool may_measure) {
    Builder builder;
    const auto y = builder.step(
        Op::kConv2d, {builder.input({{1, 4, 6, 6}}), builder.input({{4, 4, 1, 1}}), kAbsent},
        ConvParams{});
    return {std::move(builder).finish(y), context, machine, {false, may_measure, true}};
  }

  testing::StubEngine engine;
  std::array<const Engine*, 1> engines{&engine};
  core::OneThread threads;
  Machine machine{engines, threads, aten_rates};
  Context context{{}, 0};
};

TEST_F(Deciding, ACallGetsAPlanOrAReason) {
  const Decision left = decide(false);
  EXPECT_EQ(left.begin_turn(Pace::kUsual).plan, nullptr);
  EXPECT_EQ(left.reason().text, "not on texture because it is slow");
  context.settings.placement = core::Placement::kAlways;
  EXPECT_NE(decide(false).begin_turn(Pace::kUsual).plan, nullptr);
}

TEST_F(Deciding, OnlyAutoMeasuresAndOnlyIfAtenMayRun) {
  EXPECT_TRUE(decide(true).is_measured());
  EXPECT_FALSE(decide(false).is_measured());
  context.settings.fallback = core::Fallback::kError;
  EXPECT_FALSE(decide(true).is_measured());
  context.settings = core::Settings();
  context.settings.placement = core::Placement::kAlways;
  EXPECT_FALSE(decide(true).is_measured());
}

// On a card behind a bus: launches of 10 us, and 8 GB/s to reach its 200 GB/s and 2 TMAC/s.
struct OpOnACard final : LoneOp {
  [[nodiscard]] bool is_pinned_to_device() const override { return false; }
  [[nodiscard]] bool must_be_deterministic() const override { return false; }
  [[nodiscard]] Work work() const override { return {{0, 1, 0, multiply_adds, bytes, 0}}; }
  [[nodiscard]] Residence residence() const override { return held; }
  [[nodiscard]] bool device_is_open() const override { return is_open; }
  [[nodiscard]] const std::string* open_device() const override {
    is_open = true;
    return nullptr;
  }
  [[nodiscard]] bool device_is_the_host() const override { return false; }
  [[nodiscard]] Rates device_rates() const override {
    return {{{30e-6, 10e-6, 0, 5e-13, 5e-12, 1.25e-10}}};
  }

  double bytes = 0, multiply_adds = 0;
  Residence held;
  mutable bool is_open = false;
};

TEST_F(Deciding, ALoneOpFollowsItsDataUnlessItIsWorthTheCopy) {
  OpOnACard op;
  const auto goes = [&](double bytes, double multiply_adds, LoneOp::Residence held) {
    std::tie(op.bytes, op.multiply_adds, op.held) = std::tie(bytes, multiply_adds, held);
    return place(op, core::Settings(), machine).runs_on_device;
  };
  EXPECT_FALSE(goes(1e3, 0, {1e3, 0}));
  EXPECT_FALSE(op.is_open);
  EXPECT_TRUE(goes(3e6, 1e8, {2e6, 0}));
  EXPECT_FALSE(goes(1e3, 0, {1e3, 0}));
  EXPECT_TRUE(goes(1e3, 0, {0, 1e3}));
  // A few elements of a large storage that only the host has.
  EXPECT_FALSE(goes(1e3, 0, {1e9, 1e3}));
}

}  // namespace
}  // namespace torch_accel::policy
