#include "graph/plan.h"

#include <gtest/gtest.h>

#include <algorithm>

#include "graph/builder.h"

namespace torch_accel::graph {
namespace {

// Takes everything but max pools, and convs with a stride.
class StubEngine final : public Engine {
 public:
  [[nodiscard]] core::EngineKind kind() const override { return core::EngineKind::kTexture; }
  [[nodiscard]] bool implements(Op op) const override { return op != Op::kMaxPool2d; }
  [[nodiscard]] bool works_on_host() const override { return false; }
  [[nodiscard]] bool attracts(Op op) const override { return is_conv(op); }
  [[nodiscard]] Objection unable(const Graph& /*graph*/, const Node& node,
                                 const Context& /*context*/) const override {
    const auto* conv = std::get_if<ConvParams>(&node.head().params);
    if (conv != nullptr && conv->window.stride[0] > 1) return "it strides";
    return std::nullopt;
  }
  [[nodiscard]] Objection not_faster(const Graph& /*graph*/, const Node& /*node*/,
                                     const Context& /*context*/) const override {
    return "it is slow";
  }
  [[nodiscard]] std::unique_ptr<Executable> compile(const Graph& /*graph*/,
                                                    const Partition& /*partition*/,
                                                    const Context& /*context*/) const override {
    return nullptr;
  }
};

class Planning : public ::testing::Test {
 protected:
  Planning() { context.settings.placement = core::Placement::kAlways; }

  ValueId conv(ValueId in, int64_t stride = 1) {
    return builder.step(Op::kConv2d, {in, filter, kAbsent}, ConvParams{{{1, 1}, {stride, 1}}})[0];
  }
  ValueId norm(ValueId in) {
    return builder.step(Op::kBatchNorm, {in, kAbsent, kAbsent, terms, terms}, NormParams{})[0];
  }
  ValueId relu(ValueId in) { return builder.step(Op::kRelu, {in})[0]; }
  ValueId add(ValueId a, ValueId b) { return builder.step(Op::kAdd, {a, b}, AddParams{})[0]; }
  ValueId pool(ValueId in) { return builder.step(Op::kMaxPool2d, {in}, PoolParams{})[0]; }

  // "engine: ops | engine: ops"
  std::string outline(std::vector<ValueId> outputs) {
    const std::array<const Engine*, 1> engines{&engine};
    plan = std::make_unique<Plan>(std::move(builder).finish(std::move(outputs)), engines, context);
    std::vector<std::string> partitions;
    std::istringstream lines(plan->describe(false).substr(1));
    for (std::string line; std::getline(lines, line);) {
      partitions.push_back(core::trim(line.substr(0, line.find(" on ["))));
    }
    return core::join(partitions, " | ");
  }
  [[nodiscard]] const Partition& partition(size_t index) const {
    return plan->stages().at(index).partition;
  }

  StubEngine engine;
  Context context{{}, 0};
  Builder builder;
  ValueId x = builder.input({{1, 4, 6, 6}});
  ValueId filter = builder.input({{4, 4, 1, 1}});
  ValueId terms = builder.input({{4}});
  std::unique_ptr<Plan> plan;
};

TEST_F(Planning, AResidualBlockIsTwoNodes) {
  EXPECT_EQ(outline({relu(add(norm(conv(relu(norm(conv(x))))), x))}),
            "texture: conv2d+batch_norm+relu, conv2d+batch_norm+add+relu");
}

TEST_F(Planning, AValueWithTwoReadersIsNotFusedAway) {
  const ValueId tap = conv(x);
  EXPECT_EQ(outline({tap, relu(tap)}), "texture: conv2d, relu");
  EXPECT_EQ(partition(0).outputs.size(), 2);
}

TEST_F(Planning, UnusedStepsAreDropped) {
  pool(x);
  EXPECT_EQ(outline({conv(x)}), "texture: conv2d");
}

TEST_F(Planning, AnOpOnAtenSplitsAChainAndSaysWhy) {
  EXPECT_EQ(outline({conv(conv(conv(x), 2))}), "texture: conv2d | aten: conv2d | texture: conv2d");
  EXPECT_EQ(partition(1).reason, "not on texture because it strides");
}

TEST_F(Planning, AnIndependentOpOnAtenSplitsNothing) {
  const ValueId first = conv(x);
  const ValueId side = pool(x);
  EXPECT_EQ(outline({side, conv(first)}), "texture: conv2d x2 | aten: max_pool2d");
  EXPECT_EQ(partition(0).outputs.size(), 1);
}

TEST_F(Planning, AViewSplitsNothing) {
  const ValueId rows = builder.view(conv(x), {1, 4, 3, 6}, {144, 36, 12, 1});
  EXPECT_EQ(outline({relu(rows)}), "texture: conv2d, relu");
}

TEST_F(Planning, ALightOpThatOnlyTheDeviceReadsGoesThere) {
  const ValueId kept = relu(x);
  EXPECT_EQ(outline({conv(norm(x)), conv(kept), kept}),
            "aten: relu | texture: batch_norm, conv2d x2");
}

TEST_F(Planning, AProductFollowsItsInputOntoTheDevice) {
  const ValueId matrix = builder.view(filter, {4, 4}, {4, 1});
  const auto linear = [&](ValueId image) {
    const ValueId rows = builder.view(image, {36, 4}, {1, 36});
    return builder.step(Op::kMatMul, {rows, matrix, kAbsent}, MatMulParams{})[0];
  };
  const ValueId alone = linear(x);
  EXPECT_EQ(outline({alone, relu(linear(conv(x)))}), "aten: matmul | texture: conv2d, matmul+relu");
}

TEST_F(Planning, ALightOpAloneIsNotWorthMovingDataFor) {
  EXPECT_EQ(outline({relu(x)}), "aten: relu");
}

TEST_F(Planning, AutoHeedsTheEnginesOwnEstimate) {
  context.settings.placement = core::Placement::kAuto;
  EXPECT_EQ(outline({conv(x)}), "aten: conv2d");
  EXPECT_EQ(partition(0).reason, "not on texture because it is slow");
}

TEST_F(Planning, CpuTensorsNeedTheSwitch) {
  context.device = Context::kCpuTensors;
  EXPECT_EQ(outline({conv(x)}), "aten: conv2d");
  EXPECT_EQ(partition(0).reason, "not on texture because CPU tensors need TORCH_ACCEL_ENABLE=1");
}

TEST_F(Planning, AValueDiesAfterItsLastReader) {
  const ValueId first = conv(x);
  outline({pool(first)});
  EXPECT_EQ(std::ranges::count(plan->stages()[0].dead[0], first), 0);
  EXPECT_EQ(std::ranges::count(plan->stages()[1].dead[0], first), 1);
}

}  // namespace
}  // namespace torch_accel::graph
