#include "testing/texture_cases.h"

#include <map>

#include "core/counters.h"
#include "graph/builder.h"
#include "testing/compare.h"
#include "testing/mappings.h"
#include "testing/scoped_tuner.h"

namespace torch_accel::testing {
namespace {

using graph::kAbsent;
using graph::Op;
using graph::ValueId;
using texture::Scope;

constexpr graph::Window kPadded3x3{{3, 3}, {1, 1}, {1, 1}, {1, 1}, {1, 1}};
constexpr ValueId kBlockVariance = 3;

graph::Graph one_conv(const graph::Shape& x, int64_t outputs, const graph::Window& window,
                      int64_t groups = 1, std::optional<graph::Mapping> activation = {}) {
  graph::Builder builder;
  const std::vector inputs{
      builder.input({x}), builder.input({{outputs, x[1] / groups, window.size[0], window.size[1]}}),
      builder.input({{outputs}})};
  auto results = builder.step(Op::kConv2d, inputs, graph::ConvParams{window, groups});
  if (activation) results = builder.step(Op::kMap, results, *activation);
  return std::move(builder).finish(results);
}

graph::Graph one_step(Op op, const std::vector<graph::Shape>& shapes, const graph::Params& params,
                      const graph::Shape& result = {}) {
  graph::Builder builder;
  std::vector<ValueId> inputs;
  for (const graph::Shape& shape : shapes) inputs.push_back(builder.input({shape}));
  const auto results = builder.step(op, inputs, params, {{result}});
  return std::move(builder).finish(results);
}

void convs_of_any_geometry(TextureRig& rig) {
  rig.expect_reference_results(one_conv({1, 1, 1, 1}, 1, {}));
  rig.expect_reference_results(one_conv({2, 3, 9, 8}, 5, kPadded3x3));
  rig.expect_reference_results(
      one_conv({1, 6, 7, 9}, 35, {{1, 1}, {2, 3}, {1, 1}, {1, 0}, {1, 0}}));
  rig.expect_reference_results(
      one_conv({1, 5, 9, 11}, 4, {{2, 3}, {2, 1}, {3, 2}, {0, 2}, {1, 4}}));
  rig.expect_reference_results(one_conv({1, 3, 9, 9}, 2, {{7, 7}, {2, 2}, {1, 1}, {3, 3}, {3, 3}}));
}

void convs_with_several_chunks_and_tiles(TextureRig& rig) {
  rig.expect_reference_results(one_conv({1, 261, 2, 3}, 9, {}));
  rig.expect_reference_results(one_conv({1, 2, 19, 17}, 3, {{3, 1}}));
}

void grouped_convs(TextureRig& rig) {
  rig.expect_reference_results(one_conv({2, 37, 5, 4}, 37, kPadded3x3, 37));
  rig.expect_reference_results(one_conv({1, 8, 4, 3}, 72, {{2, 1}}, 2));
  rig.expect_reference_results(one_conv({1, 6, 4, 3}, 21, {{1, 2}}, 3));
}

void transposed_conv(TextureRig& rig) {
  const graph::ConvParams params{{{3, 3}, {2, 4}, {1, 1}, {1, 1}, {0, 1}}, 1, true};
  rig.expect_reference_results(one_step(Op::kConv2d, {{2, 5, 4, 3}, {5, 3, 3, 3}, {3}}, params));
}

void chains_in_every_fold_and_in_buffers(TextureRig& rig) {
  const std::map<Scope, texture::Extent> limits{{Scope::kTexture, {12, 30}},
                                                {Scope::kTextureNchw, {20, 6}},
                                                {Scope::kTextureWeight, {60, 2}},
                                                {Scope::kGlobal, {6, 6}}};
  const bool images = rig.variant().images;
  for (const auto& [scope, limit] : limits) {
    TextureRig::device().limit_images(limit);
    rig.expect_reference_results(residual_block({2, 10, 5, 4}));
    const auto name = scope_name(images ? scope : Scope::kGlobal);
    expect(rig.plan_mentions(core::concat("-> [2, 10, 5, 4] in ", name, ",")),
           "the conv's result is not in ", name);
    // Even under the tightest limit, the pooled values fit an image.
    const int64_t launches = core::read_counters().at("image_launches");
    expect((launches > 0) == images, launches, " launches have used images");
  }
}

void nan_and_inf_reach_only_their_own_windows(TextureRig& rig) {
  rig.prepare(residual_block({1, 5, 9, 9}));
  rig.frame->edit(kBlockInput).front() = std::nanf("");
  rig.frame->edit(kBlockInput).back() = INFINITY;
  rig.frame->edit(kBlockVariance).front() = 1;
  rig.expect_reference_results();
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
    values.push_back(builder.step(Op::kMap, {first, recent()}, kSum)[0]);
  }
  return std::move(builder).finish({values.end() - 4, values.end()});
}

void any_allowed_order_gives_the_same_bits(TextureRig& rig) {
  int64_t& moved = TextureRig::device().launches_out_of_order;
  moved = 0;
  for (unsigned seed = 0; seed < 10; ++seed) {
    rig.context.settings.queue = core::Queue::kInOrder;
    rig.expect_reference_results(random_branches(seed));
    const std::vector<Floats> in_order = rig.frame->values();
    rig.context.settings.queue = core::Queue::kOutOfOrder;
    rig.expect_reference_results(random_branches(seed));
    expect(rig.frame->values() == in_order, "another order changes the results");
  }
  expect(moved > 50, "only ", moved, " launches were out of order");
}

// On quarters, which are exact in half precision and often equal, and on NaN and the infinities.
void every_function(TextureRig& rig) {
#define NAME(name, formula) #name,
  constexpr std::array kNames{TORCH_ACCEL_MAP_FUNCTIONS(NAME)};
#undef NAME
  const graph::Shape shape{1, 7, 5, 6};
  std::vector<std::string> wrong;
  for (size_t i = 0; i < kNames.size(); ++i) {
    const auto function = static_cast<graph::Function>(i);
    const ValueId operands = function < graph::Function::kAdd ? 1 : 2;
    // As a PReLU's slopes must, the second operand goes by the channel.
    std::vector<graph::Shape> shapes{shape, {1, shape[1], 1, 1}};
    shapes.resize(operands);
    rig.prepare(one_step(Op::kMap, shapes, graph::Mapping{function, 0.5F, 1.5F}));
    for (ValueId id = 0; id < operands; ++id) {
      for (float& x : rig.frame->edit(id)) x = std::round(32 * x) / 4;
    }
    std::ranges::copy(std::array{std::nanf(""), INFINITY, -INFINITY}, rig.frame->edit(0).begin());
    try {
      rig.expect_reference_results();
    } catch (const Mismatch& mismatch) {
      wrong.push_back(core::concat(kNames[i], ", ", core::first_line(mismatch.what())));
    }
  }
  expect(wrong.empty(), core::join(wrong, "\n"));
}

void activation_within_a_conv(TextureRig& rig) {
  rig.expect_reference_results(
      one_conv({2, 3, 9, 8}, 5, kPadded3x3, 1, graph::Mapping{graph::Function::kSilu}));
}

void adaptive_pools(TextureRig& rig) {
  for (const graph::Shape& result : {graph::Shape{1, 1}, {3, 4}}) {
    rig.expect_reference_results(one_step(Op::kAdaptiveAvgPool2d, {{2, 5, 7, 6}}, {}, result));
  }
}

void resizing(TextureRig& rig) {
  using Mode = graph::UpsampleParams::Mode;
  for (const Mode mode : {Mode::kNearest, Mode::kLinear}) {
    const graph::UpsampleParams params{mode, {0.5F, 0.25F}, mode == Mode::kLinear};
    rig.expect_reference_results(one_step(Op::kUpsample, {{2, 5, 4, 3}}, params, {7, 9}));
  }
}

void joins_at_and_within_slices(TextureRig& rig) {
  for (const int64_t first : {4, 3}) {
    const graph::Shape whole{2, first + 6, 5, 4};
    const graph::Shape strides = graph::row_major(whole);
    const graph::AssembleParams params{{{0, strides}, {first * strides[1] + 1, strides}}, 3};
    rig.expect_reference_results(
        one_step(Op::kAssemble, {{2, first, 5, 4}, {2, 6, 4, 3}}, params, whole));
  }
}

// A write to a half image may round toward zero, which would give 65504.
void overflows_become_infinite(TextureRig& rig) {
  const float factor = rig.variant().half ? 1e3F : 1e38F;
  rig.prepare(one_step(Op::kMap, {{1, 2, 1, 1}, {1, 2, 1, 1}},
                       graph::Mapping{graph::Function::kAdd, factor}));
  rig.frame->edit(1) = {100, -100};
  rig.run();
  const auto found = difference(rig.frame->values().back(), {INFINITY, -INFINITY}, 0);
  expect(!found, found.value_or(""));
}

void programs_from_their_binaries(TextureRig& rig) {
  rig.expect_reference_results(one_conv({2, 3, 9, 8}, 5, kPadded3x3));
  rig.reload_programs();
  rig.expect_reference_results(one_conv({2, 3, 9, 8}, 5, kPadded3x3));
}

void sweep(TextureRig& rig, graph::Graph graph) {
  // The first choices have each block. A CPU runtime would compile again for each work-group size.
  constexpr int kRoundsOnACpu = 12;
  const bool is_cpu = TextureRig::device().info().is_cpu;
  rig.prepare(std::move(graph));
  const ScopedTuner tuner;
  for (int round = 0; round == 0 || tuner.has_untried_choices(); ++round) {
    if (is_cpu && round == kRoundsOnACpu) break;
    try {
      rig.expect_reference_results();
    } catch (const Mismatch& mismatch) {
      throw Mismatch(core::concat("in round ", round, ", ", core::first_line(mismatch.what())));
    }
    tuner->end_round();
  }
}

void every_choice_of_a_conv(TextureRig& rig) {
  sweep(rig, one_conv({2, 18, 7, 9}, 37, kPadded3x3));
}

void every_choice_of_a_depthwise_conv(TextureRig& rig) {
  sweep(rig, one_conv({2, 18, 7, 9}, 18, kPadded3x3, 18));
}

}  // namespace

std::span<const TextureCase> conv_cases() {
  static constexpr auto kCases = std::to_array<TextureCase>({
      {"convs of any geometry", convs_of_any_geometry},
      {"convs with several chunks and tiles", convs_with_several_chunks_and_tiles},
      {"grouped convs", grouped_convs},
      {"a transposed conv", transposed_conv},
      {"chains in every fold and in buffers", chains_in_every_fold_and_in_buffers},
      {"NaN and Inf reach only their own windows", nan_and_inf_reach_only_their_own_windows},
      {"any allowed order gives the same bits", any_allowed_order_gives_the_same_bits},
  });
  return kCases;
}

std::span<const TextureCase> light_cases() {
  static constexpr auto kCases = std::to_array<TextureCase>({
      {"adaptive pools", adaptive_pools},
      {"resizing", resizing},
      {"joins at and within slices", joins_at_and_within_slices},
      {"overflows become infinite", overflows_become_infinite},
      {"programs from their binaries", programs_from_their_binaries},
  });
  return kCases;
}

std::span<const TextureCase> function_cases() {
  static constexpr std::array kCases{TextureCase{"every function", every_function}};
  return kCases;
}

std::span<const TextureCase> slow_cases() {
  static constexpr auto kCases = std::to_array<TextureCase>({
      {"an activation within a conv", activation_within_a_conv},
      {"every choice of a conv", every_choice_of_a_conv},
      {"every choice of a depthwise conv", every_choice_of_a_depthwise_conv},
  });
  return kCases;
}

graph::Graph residual_block(const graph::Shape& shape) {
  graph::Builder builder;
  const ValueId x = builder.input({shape});
  const ValueId filter = builder.input({{shape[1], shape[1], 3, 3}});
  const ValueId mean = builder.input({{shape[1]}});
  const ValueId variance = builder.input({{shape[1]}});
  graph::PoolParams pool;
  pool.window = kPadded3x3;
  ValueId y = builder.step(Op::kConv2d, {x, filter, kAbsent}, graph::ConvParams{pool.window})[0];
  y = builder.step(Op::kBatchNorm, {y, variance, mean, mean, variance}, graph::NormParams{1})[0];
  y = builder.step(Op::kMap, builder.step(Op::kMap, {y, x}, kSum), kRelu)[0];
  pool.window.stride = {2, 2};
  pool.count_include_pad = false;
  const ValueId largest = builder.step(Op::kMaxPool2d, {y}, pool)[0];
  const ValueId average = builder.step(Op::kAvgPool2d, {y}, pool)[0];
  const ValueId sum = builder.step(Op::kMap, {largest, average}, kSum)[0];
  return std::move(builder).finish({y, sum});
}

}  // namespace torch_accel::testing
