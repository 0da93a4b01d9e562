// Calls are not made, only reported with a time, so nothing here depends on the machine's speed.

#include "policy/autotuner.h"

#include <gtest/gtest.h>

#include "core/background.h"
#include "core/disk_cache.h"
#include "graph/builder.h"
#include "policy/calibration.h"
#include "policy/stub_engine.h"
#include "support/sandbox.h"

namespace torch_accel::policy {
namespace {

Rates slow_aten() {
  Rates rates;
  rates.per_unit[kBytes] = 1;
  return rates;
}

class Autotuning : public ::testing::Test {
 protected:
  Autotuning() {
    setenv("TORCH_ACCEL_CACHE_DIR", cache.path().c_str(), 1);
    engine.name = cache.path();
    Builder builder;
    const ValueId x = builder.input({{1, 4, 6, 6}});
    const ValueId filter = builder.input({{4, 4, 1, 1}});
    const auto y = builder.step(Op::kConv2d, {x, filter, kAbsent}, ConvParams{});
    graph = std::move(builder).finish(y);
    start();
  }
  ~Autotuning() override {
    wait_for_background();
    unsetenv("TORCH_ACCEL_CACHE_DIR");
  }

  static void wait_for_background() {
    while (core::background_is_busy()) std::this_thread::yield();
  }

  void start() {
    const Context context{{}, 0};
    const auto candidates =
        Autotuner::candidates(*make_plan(graph, engines, context), true, machine, context);
    autotuner = std::make_unique<Autotuner>(graph, context, machine, nullptr, candidates);
  }

  // Returns how many of the calls the engine got.
  int call(int count, double on_aten, double on_engine, Pace pace = Pace::kHurried) {
    int taken = 0;
    for (int i = 0; i < count; ++i) {
      const Turn turn = autotuner->begin_turn(pace);
      if (turn.is_timed)
        autotuner->end_turn(turn, turn.plan ? on_engine : on_aten, turn.plan && packs);
      taken += static_cast<int>(turn.plan != nullptr);
      is_final = turn.is_final;
    }
    return taken;
  }

  testing::TemporaryFolder cache;
  testing::StubEngine engine;
  std::array<const Engine*, 1> engines{&engine};
  core::OneThread threads;
  Machine machine{engines, threads, slow_aten};
  Graph graph;
  std::unique_ptr<Autotuner> autotuner;
  bool packs = false;
  bool is_final = false;
};

TEST_F(Autotuning, AFasterEngineWinsInAFewCalls) {
  call(12, 0.002, 0.001);
  EXPECT_TRUE(is_final);
  EXPECT_EQ(call(5, 0.002, 0.001), 5);
  EXPECT_EQ(autotuner->findings(),
            "a call was measured at 1.0 ms with texture, against 2.0 ms with aten");
}

TEST_F(Autotuning, TheStockOpsKeepATie) {
  call(60, 0.002, 0.00198);
  EXPECT_TRUE(is_final);
  EXPECT_EQ(call(5, 0.002, 0.00198), 0);
}

TEST_F(Autotuning, ASlowerEngineGetsFewCalls) { EXPECT_EQ(call(100, 0.001, 0.005), 4); }

TEST_F(Autotuning, ALoserGetsAnotherChanceLater) {
  machine.seconds_to_retry = 0.01;
  start();
  call(20, 0.001, 0.005);
  for (int wait = 0; wait < 500 && call(20, 0.002, 0.001) < 20; ++wait) {
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  EXPECT_EQ(call(20, 0.002, 0.001), 20);
}

TEST_F(Autotuning, AShortCallOpensNoDevice) {
  EXPECT_EQ(call(200, 0.00005, 0.00001), 0);
  EXPECT_EQ(engine.calibrations, 0);
}

TEST_F(Autotuning, PackingCountsOnceItKeepsHappening) {
  packs = true;
  EXPECT_LT(call(100, 0.1, 0.3), 8);
  EXPECT_TRUE(is_final);
}

TEST_F(Autotuning, AWinnerThatTurnsSlowIsReplaced) {
  call(20, 0.002, 0.001);
  call(70, 0.002, 0.004);
  EXPECT_EQ(call(5, 0.002, 0.004), 0);
}

TEST_F(Autotuning, AWinnerThatPacksOnEveryOtherCallIsReplaced) {
  for (int pair = 0; pair < 100; ++pair) {
    packs = true;
    call(1, 0.002, 0.006);
    packs = false;
    call(1, 0.002, 0.001);
  }
  EXPECT_EQ(call(5, 0.002, 0.001), 0);
  EXPECT_TRUE(is_final);
}

TEST_F(Autotuning, APlanThatFailsOnARealCallIsDropped) {
  call(20, 0.002, 0.001);
  EXPECT_TRUE(autotuner->drop_failed(autotuner->begin_turn(Pace::kUsual), "no memory"));
  EXPECT_EQ(call(5, 0.002, 0.001), 0);
  EXPECT_FALSE(
      autotuner->drop_failed(autotuner->begin_turn(Pace::kUsual), "the model's own error"));
}

TEST_F(Autotuning, CallsGoOnWhileKernelsAreBuilt) {
  calibrate(engine.name, {}, threads);
  engine.is_compiling_held = true;
  EXPECT_EQ(call(50, 0.1, 0.01, Pace::kUsual), 0);
  EXPECT_FALSE(is_final);
  engine.is_compiling_held = false;
  wait_for_background();
  call(10, 0.1, 0.01, Pace::kUsual);
  EXPECT_EQ(call(5, 0.1, 0.01, Pace::kUsual), 5);
}

TEST_F(Autotuning, APacedStreamIsNotMeasured) {
  for (int frame = 0; frame < 30; ++frame) {
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
    EXPECT_EQ(call(2, 0.1, 0.01, Pace::kUsual), 0);
    wait_for_background();
  }
  EXPECT_EQ(engine.calibrations, 0);
  for (int turn = 0; turn < 100; ++turn) {
    call(1, 0.1, 0.01, Pace::kUsual);
    wait_for_background();
  }
  EXPECT_EQ(call(5, 0.1, 0.01, Pace::kUsual), 5);
}

TEST_F(Autotuning, AnEngineThatRunsOnTheHostByRuleStillTriesItsDevice) {
  engine.has_a_host_target = true;
  const Context context{{}, 0};
  const SharedPlan ruled = make_plan(graph, engines, context);
  ASSERT_TRUE(ruled->stages()[0].executable && !ruled->stages()[0].is_on_a_device);
  for (const bool device_wins : {false, true}) {
    Autotuner tuner(graph, context, machine, ruled,
                    Autotuner::candidates(*ruled, true, machine, context));
    Turn turn;
    for (int i = 0; i < 40; ++i) {
      turn = tuner.begin_turn(Pace::kHurried);
      if (turn.is_timed)
        tuner.end_turn(turn, turn.plan->stages()[0].is_on_a_device == device_wins ? 0.001 : 0.002,
                       false);
    }
    EXPECT_TRUE(turn.is_final);
    EXPECT_EQ(turn.plan->stages()[0].is_on_a_device, device_wins);
    EXPECT_NE(tuner.findings().find("with texture on its device"), std::string::npos);
  }
}

TEST_F(Autotuning, AMachineIsCalibratedOnce) {
  call(20, 0.002, 0.001);
  start();
  call(20, 0.002, 0.001);
  EXPECT_EQ(engine.calibrations, 1);
  EXPECT_FALSE(std::filesystem::is_empty(cache.path()));
}

TEST_F(Autotuning, OnlyOldRatesAreTakenAgainBeforeTheyBarAnEngine) {
  for (const int minutes : {0, 2}) {
    Calibration dismal{{}, std::chrono::system_clock::now() - std::chrono::minutes(minutes)};
    dismal.rates.per_unit[kRuns] = 1e9;
    engine.name += " again";
    core::DiskCache(cache.path())
        .store("costs 1\n" + engine.name, {reinterpret_cast<const char*>(&dismal), sizeof(dismal)});
    start();
    EXPECT_EQ(call(20, 0.002, 0.001) > 0, minutes > 0);
    EXPECT_EQ(engine.calibrations, minutes > 0 ? 1 : 0);
  }
}

TEST_F(Autotuning, AFailedBuildLeavesTheStockOps) {
  engine.fails_to_compile = true;
  EXPECT_EQ(call(20, 0.002, 0.001), 0);
  EXPECT_TRUE(is_final);
  EXPECT_EQ(autotuner->findings(), "texture failed: no kernels");
}

TEST(Calibration, FindsTheRatesBehindItsProbes) {
  const Rates truth{{{40e-6, 9e-6, 0, 2e-11, 5e-11, 0}}};
  const std::vector<Probe> probes{{kRuns, {{1, 3, 0, 2e4, 2e4, 0}}, {}},
                                  {kLaunches, {{1, 18, 0, 3e5, 2e5, 0}}, {}},
                                  {kBytes, {{1, 6, 0, 9e6, 7e6, 0}}, {}},
                                  {kMultiplyAdds, {{1, 5, 0, 1e8, 7e6, 0}}, {}}};
  std::vector<double> seconds;
  for (const Probe& probe : probes) seconds.push_back(truth.seconds(probe.work));
  const Rates found = fit(probes, seconds);
  for (const Probe& probe : probes) {
    EXPECT_NEAR(found.per_unit[probe.term] / truth.per_unit[probe.term], 1, 0.01);
  }
}

}  // namespace
}  // namespace torch_accel::policy
