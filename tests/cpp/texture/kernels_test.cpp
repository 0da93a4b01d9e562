#include "texture/kernels.h"

#include <map>

#include "graph/builder.h"
#include "graph/partition.h"
#include "graph/passes.h"
#include "opencl/devices.h"
#include "support/sandbox.h"
#include "texture/executable.h"
#include "texture/limited_device.h"
#include "texture/reference.h"
#include "texture/support.h"

namespace torch_accel::texture {
namespace {

using graph::kAbsent;
using graph::Op;
using graph::ValueId;

struct Variant {
  std::string name;
  Blocking blocking;
  bool images;
};

void PrintTo(const Variant& variant, std::ostream* out) { *out << variant.name; }  // NOLINT

testing::LimitedDevice& device() {
  static auto* limited = new testing::LimitedDevice(opencl::device(0));
  return *limited;
}

class EveryBlocking : public ::testing::TestWithParam<Variant> {
 protected:
  EveryBlocking() { device().limit_images({8192, 8192}); }

  static Kernels& kernels() {
    static auto* built = new std::map<std::string, Kernels>;
    const auto& [name, blocking, images] = GetParam();
    return built->try_emplace(name, device(), blocking, images, core::DiskCache("")).first->second;
  }

  // Runs the graph as one partition. `prepare` may change its random inputs.
  static void expect_reference_results(
      graph::Graph graph, const std::function<void(testing::VectorFrame&)>& prepare = nullptr) {
    testing::VectorFrame frame(graph);
    if (prepare) prepare(frame);
    const auto want = testing::evaluate_images(graph, frame.values());
    graph::optimize(graph);
    for (const graph::Node& node : graph.nodes) {
      ASSERT_EQ(lacks_kernel(graph, node), std::nullopt);
      ASSERT_EQ(exceeds_limits(graph, node, device().info(), GetParam().blocking), std::nullopt);
    }
    const auto partitions =
        graph::partition(graph, std::vector<graph::Assignment>(graph.nodes.size()));
    core::reset_counters();
    make_executable(kernels(), graph, partitions.at(0))->run(frame);
    for (const ValueId id : graph.outputs) EXPECT_TRUE(testing::are_close(frame[id], want[id]));
    EXPECT_GT(testing::counter("texture_ops"), 0);
  }
};

graph::Graph one_conv(const graph::Shape& x, int64_t outputs, const graph::Window& window) {
  graph::Builder builder;
  const std::vector inputs{builder.input({x}),
                           builder.input({{outputs, x[1], window.size[0], window.size[1]}}),
                           builder.input({{outputs}})};
  const auto results = builder.step(Op::kConv2d, inputs, graph::ConvParams{window});
  return std::move(builder).finish(results);
}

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
  y = builder.step(Op::kRelu, builder.step(Op::kAdd, {y, x}, graph::AddParams{}))[0];
  pool.window.stride = {2, 2};
  pool.count_include_pad = false;
  const ValueId largest = builder.step(Op::kMaxPool2d, {y}, pool)[0];
  const ValueId average = builder.step(Op::kAvgPool2d, {y}, pool)[0];
  const ValueId sum = builder.step(Op::kAdd, {largest, average}, graph::AddParams{})[0];
  return std::move(builder).finish({y, sum});
}

TEST_P(EveryBlocking, ConvsOfAnyGeometry) {
  expect_reference_results(one_conv({1, 1, 1, 1}, 1, {}));
  expect_reference_results(one_conv({2, 3, 9, 8}, 5, {{3, 3}, {1, 1}, {1, 1}, {1, 1}, {1, 1}}));
  expect_reference_results(one_conv({1, 6, 7, 9}, 35, {{1, 1}, {2, 3}, {1, 1}, {1, 0}, {1, 0}}));
  expect_reference_results(one_conv({1, 5, 9, 11}, 4, {{2, 3}, {2, 1}, {3, 2}, {0, 2}, {1, 4}}));
  expect_reference_results(one_conv({1, 3, 9, 9}, 2, {{7, 7}, {2, 2}, {1, 1}, {3, 3}, {3, 3}}));
}

TEST_P(EveryBlocking, ConvsWithSeveralChunksAndTiles) {
  expect_reference_results(one_conv({1, 133, 2, 3}, 9, {}));
  expect_reference_results(one_conv({1, 2, 13, 14}, 3, {{3, 1}}));
}

TEST_P(EveryBlocking, ChainsInEveryFoldAndInBuffers) {
  const graph::Shape shape{2, 10, 5, 4};
  const std::map<Scope, Extent> limits{{Scope::kTexture, {4, 30}},
                                       {Scope::kTextureNchw, {20, 6}},
                                       {Scope::kTextureWeight, {60, 2}},
                                       {Scope::kGlobal, {6, 6}}};
  for (const auto& [scope, limit] : limits) {
    SCOPED_TRACE(scope_name(scope));
    device().limit_images(limit);
    EXPECT_EQ(kernels().scope_for(shape), GetParam().images ? scope : Scope::kGlobal);
    expect_reference_results(residual_block(shape));
    // Even under the tightest limit, the pooled values fit an image.
    EXPECT_EQ(testing::counter("image_launches") > 0, GetParam().images);
  }
}

TEST_P(EveryBlocking, NanAndInfReachOnlyTheirOwnWindows) {
  expect_reference_results(residual_block({1, 5, 9, 9}), [](testing::VectorFrame& frame) {
    frame.edit(kBlockInput).front() = std::nanf("");
    frame.edit(kBlockInput).back() = std::numeric_limits<float>::infinity();
    frame.edit(kBlockVariance).front() = 1;
  });
}

INSTANTIATE_TEST_SUITE_P(Texture, EveryBlocking,
                         ::testing::Values(Variant{"NarrowImages", kNarrowCpuBlocking, true},
                                           Variant{"WideBuffers", kWideCpuBlocking, false},
                                           Variant{"GpuImages", kGpuBlocking, true}),
                         ::testing::PrintToStringParamName());

}  // namespace
}  // namespace torch_accel::texture
