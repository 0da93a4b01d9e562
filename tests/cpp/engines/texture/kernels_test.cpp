// Python's tests compare every op with ATen. These cover what only a stand-in device can show, and
// the CPU family's sizes for other machines than this one.

#include "engines/texture/kernels.h"

#include <map>

#include "engines/texture/executable.h"
#include "engines/texture/limited_device.h"
#include "engines/texture/lower.h"
#include "engines/texture/reference.h"
#include "engines/texture/support.h"
#include "graph/builder.h"
#include "graph/partition.h"
#include "graph/passes.h"
#include "opencl/devices.h"
#include "support/mappings.h"
#include "support/sandbox.h"

namespace torch_accel::texture {
namespace {

using graph::kAbsent;
using graph::Op;
using graph::ValueId;

struct NamedVariant {
  std::string name;
  Variant variant;
};

void PrintTo(const NamedVariant& named, std::ostream* out) { *out << named.name; }  // NOLINT

testing::LimitedDevice& device() {
  static auto* limited = new testing::LimitedDevice(opencl::device(0));
  return *limited;
}

class EveryVariant : public ::testing::TestWithParam<NamedVariant> {
 protected:
  EveryVariant() {
    device().limit_images({8192, 8192});
    device().limit_allocations(int64_t{1} << 27);
  }

  static const Variant& variant() { return GetParam().variant; }

  // Makes the graph one partition, with random inputs.
  void prepare(graph::Graph built) {
    static auto* kernels = new std::map<Variant, Kernels>;
    graph = std::move(built);
    frame = std::make_unique<testing::VectorFrame>(graph);
    graph::optimize(graph);
    partitions = graph::partition(graph, std::vector<graph::Assignment>(graph.nodes.size()));
    const auto entry =
        kernels->try_emplace(variant(), device(), variant(), core::DiskCache("")).first;
    executable = make_executable(entry->second, graph, partitions.at(0), context);
  }

  void expect_reference_results() {
    const auto want = testing::evaluate_images(graph, frame->values());
    core::reset_counters();
    executable->run(*frame);
    for (const ValueId id : graph.outputs) EXPECT_TRUE(testing::are_close((*frame)[id], want[id]));
    EXPECT_GT(testing::counter("texture_ops"), 0);
  }
  void expect_reference_results(graph::Graph built) {
    prepare(std::move(built));
    expect_reference_results();
  }

  [[nodiscard]] bool plan_mentions(const std::string& text) const {
    return executable->details().find(text) != std::string::npos;
  }

  graph::Context context{};
  graph::Graph graph;
  std::unique_ptr<testing::VectorFrame> frame;
  std::vector<graph::Partition> partitions;
  std::unique_ptr<graph::Executable> executable;
};

graph::Graph one_conv(const graph::Shape& x, int64_t outputs, const graph::Window& window,
                      int64_t groups = 1) {
  graph::Builder builder;
  const std::vector inputs{
      builder.input({x}), builder.input({{outputs, x[1] / groups, window.size[0], window.size[1]}}),
      builder.input({{outputs}})};
  const auto results = builder.step(Op::kConv2d, inputs, graph::ConvParams{window, groups});
  return std::move(builder).finish(results);
}

constexpr graph::Window kPadded3x3{{3, 3}, {1, 1}, {1, 1}, {1, 1}, {1, 1}};

constexpr ValueId kBlockInput = 0;
constexpr ValueId kBlockVariance = 3;

// conv, norm, add, relu, and both pools of that.
graph::Graph residual_block(const graph::Shape& shape) {
  graph::Builder builder;
  const ValueId x = builder.input({shape});
  const ValueId filter = builder.input({{shape[1], shape[1], 3, 3}});
  const ValueId mean = builder.input({{shape[1]}});
  const ValueId variance = builder.input({{shape[1]}});
  graph::PoolParams pool;
  pool.window = {{3, 3}, {1, 1}, {1, 1}, {1, 1}, {1, 1}};
  ValueId y = builder.step(Op::kConv2d, {x, filter, kAbsent}, graph::ConvParams{pool.window})[0];
  y = builder.step(Op::kBatchNorm, {y, variance, mean, mean, variance}, graph::NormParams{1})[0];
  y = builder.step(Op::kMap, builder.step(Op::kMap, {y, x}, testing::kSum), testing::kRelu)[0];
  pool.window.stride = {2, 2};
  pool.count_include_pad = false;
  const ValueId largest = builder.step(Op::kMaxPool2d, {y}, pool)[0];
  const ValueId average = builder.step(Op::kAvgPool2d, {y}, pool)[0];
  const ValueId sum = builder.step(Op::kMap, {largest, average}, testing::kSum)[0];
  return std::move(builder).finish({y, sum});
}

TEST_P(EveryVariant, ConvsOfAnyGeometry) {
  expect_reference_results(one_conv({1, 1, 1, 1}, 1, {}));
  expect_reference_results(one_conv({2, 3, 9, 8}, 5, kPadded3x3));
  expect_reference_results(one_conv({1, 6, 7, 9}, 35, {{1, 1}, {2, 3}, {1, 1}, {1, 0}, {1, 0}}));
  expect_reference_results(one_conv({1, 5, 9, 11}, 4, {{2, 3}, {2, 1}, {3, 2}, {0, 2}, {1, 4}}));
  expect_reference_results(one_conv({1, 3, 9, 9}, 2, {{7, 7}, {2, 2}, {1, 1}, {3, 3}, {3, 3}}));
}

TEST_P(EveryVariant, ConvsWithSeveralChunksAndTiles) {
  expect_reference_results(one_conv({1, 261, 2, 3}, 9, {}));
  expect_reference_results(one_conv({1, 2, 19, 17}, 3, {{3, 1}}));
}

TEST_P(EveryVariant, GroupedConvs) {
  expect_reference_results(one_conv({2, 37, 5, 4}, 37, kPadded3x3, 37));
  expect_reference_results(one_conv({1, 8, 4, 3}, 72, {{2, 1}}, 2));
  expect_reference_results(one_conv({1, 6, 4, 3}, 21, {{1, 2}}, 3));
}

TEST_P(EveryVariant, ChainsInEveryFoldAndInBuffers) {
  const std::map<Scope, Extent> limits{{Scope::kTexture, {12, 30}},
                                       {Scope::kTextureNchw, {20, 6}},
                                       {Scope::kTextureWeight, {60, 2}},
                                       {Scope::kGlobal, {6, 6}}};
  for (const auto& [scope, limit] : limits) {
    SCOPED_TRACE(scope_name(scope));
    device().limit_images(limit);
    expect_reference_results(residual_block({2, 10, 5, 4}));
    EXPECT_TRUE(plan_mentions(core::concat(
        "-> [2, 10, 5, 4] in ", scope_name(variant().images ? scope : Scope::kGlobal), ",")));
    // Even under the tightest limit, the pooled values fit an image.
    EXPECT_EQ(testing::counter("image_launches") > 0, variant().images);
  }
}

TEST_P(EveryVariant, NanAndInfReachOnlyTheirOwnWindows) {
  prepare(residual_block({1, 5, 9, 9}));
  frame->edit(kBlockInput).front() = std::nanf("");
  frame->edit(kBlockInput).back() = std::numeric_limits<float>::infinity();
  frame->edit(kBlockVariance).front() = 1;
  expect_reference_results();
}

TEST_P(EveryVariant, ValuesThatExceedOneAllocationTogetherGetSeveral) {
  device().limit_allocations(4000);
  expect_reference_results(residual_block({1, 3, 14, 14}));
  EXPECT_FALSE(plan_mentions("in 1 allocations"));

  const graph::Graph large = residual_block({1, 3, 16, 16});
  const Program program = lower(large, large.nodes, large.outputs, false);
  EXPECT_NE(exceeds_limits(program, variant(), device().info()).value_or("").find("is 4000"),
            std::string::npos);
}

TEST_P(EveryVariant, ARepeatedRunAllocatesNothingAndWaitsOnce) {
  expect_reference_results(residual_block({1, 5, 4, 4}));
  device().allocations = device().waits = 0;
  frame->edit(kBlockInput).front() = 3;
  expect_reference_results();
  EXPECT_EQ(device().allocations, 0);
  EXPECT_EQ(device().waits, 1);
}

// Each value adds two earlier ones, so branches of every length share the planned memory.
graph::Graph random_branches(unsigned seed) {
  std::mt19937 random(seed);
  graph::Builder builder;
  std::vector values{builder.input({{1, 5, 4, 3}})};
  const auto recent = [&] {
    return values[values.size() - 1 - random() % std::min<size_t>(values.size(), 6)];
  };
  for (int step = 0; step < 24; ++step) {
    const ValueId first = recent();
    values.push_back(builder.step(Op::kMap, {first, recent()}, testing::kSum)[0]);
  }
  return std::move(builder).finish({values.end() - 4, values.end()});
}

TEST_P(EveryVariant, AnyOrderThatTheDependenciesAllowGivesTheSameBits) {
  device().launches_out_of_order = 0;
  for (unsigned seed = 0; seed < 10; ++seed) {
    context.settings.queue = core::Queue::kInOrder;
    expect_reference_results(random_branches(seed));
    const std::vector<testing::Floats> in_order = frame->values();
    context.settings.queue = core::Queue::kOutOfOrder;
    expect_reference_results(random_branches(seed));
    EXPECT_EQ(frame->values(), in_order);
  }
  EXPECT_GT(device().launches_out_of_order, 50);
}

INSTANTIATE_TEST_SUITE_P(Texture, EveryVariant,
                         ::testing::Values(NamedVariant{"NarrowImages", {kNarrowSizes, true}},
                                           NamedVariant{"WideBuffers", {kWideSizes, false}},
                                           NamedVariant{"GpuImages", {std::nullopt, true}},
                                           NamedVariant{"GpuBuffers", {std::nullopt, false}}),
                         ::testing::PrintToStringParamName());

}  // namespace
}  // namespace torch_accel::texture
