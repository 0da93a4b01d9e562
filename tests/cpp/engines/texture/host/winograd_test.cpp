// An output of a 3x3 conv depends on its own window alone, with every instruction set.

#include "engines/texture/host/on_the_host.h"

namespace torch_accel::texture {
namespace {

using testing::Floats;

constexpr graph::ValueId kImage = 0;
constexpr graph::ValueId kFilter = 1;

class HostWinograd : public testing::OnTheHost {
 protected:
  // Several chunks of inputs, a last vector that is not whole, and tiles that are cut.
  void prepare_conv(int64_t rows = 10, int64_t columns = 15) {
    shape = {1, 37, rows, columns};
    graph::Builder builder;
    const std::vector inputs{builder.input({shape}), builder.input({{41, shape[1], 3, 3}}),
                             graph::kAbsent};
    const auto results = builder.step(graph::Op::kConv2d, inputs,
                                      graph::ConvParams{{{3, 3}, {1, 1}, {1, 1}, {1, 1}, {1, 1}}});
    prepare(std::move(builder).finish(results), 2);
    ASSERT_TRUE(plan_mentions("winograd"));
  }

  float& input(int64_t channel, int64_t row, int64_t column) {
    return frame->edit(kImage)[(channel * shape[2] + row) * shape[3] + column];
  }

  // As near to the exact result as its own terms allow, and not finite in the same places.
  void expect_within_own_windows() {
    std::vector<Floats> magnitudes = frame->values();
    for (Floats& value : magnitudes)
      std::ranges::transform(value, value.begin(), [](float x) { return std::abs(x); });
    const graph::ValueId id = graph.outputs.front();
    const Floats terms = testing::evaluate_images(graph, magnitudes)[id];
    const Floats exact = testing::evaluate_images(graph, frame->values())[id];
    const Floats& got = run();
    for (size_t i = 0; i < got.size(); ++i) {
      if (std::isfinite(exact[i])) {
        ASSERT_NEAR(got[i], exact[i], 2e-5F * terms[i]) << i;
      } else {
        ASSERT_TRUE(testing::are_close({got[i]}, {exact[i]})) << i;
      }
    }
  }

  graph::Shape shape;
};

TEST_P(HostWinograd, AnyCountOfTilesIsRight) {
  for (const int64_t columns : {8, 11, 36, 70}) {
    prepare_conv(8, columns);
    expect_within_own_windows();
  }
}

TEST_P(HostWinograd, ASpikeStaysInItsWindow) {
  int64_t place = 0;
  for (const float spike :
       {100.0F, 1e9F, 1e37F, std::numeric_limits<float>::infinity(), std::nanf("")}) {
    prepare_conv();
    ++place;
    input(36 - 8 * (place - 1), place, 14 - 2 * place) = spike;
    expect_within_own_windows();
  }
}

TEST_P(HostWinograd, AQuietRegionKeepsItsDigits) {
  for (const float quiet : {0.0F, 1e-6F, 0.05F}) {
    prepare_conv();
    Floats& x = frame->edit(kImage);
    for (int64_t i = 0; i < std::ssize(x); ++i)
      x[i] *= i % shape[3] < 2 + i / shape[3] % shape[2] ? 65535 : quiet;
    expect_within_own_windows();
  }
}

TEST_P(HostWinograd, ALoudChannelWithSmallWeightsHidesNoSpike) {
  prepare_conv();
  std::fill_n(&input(0, 0, 0), shape[2] * shape[3], 1e4F);
  Floats& filter = frame->edit(kFilter);
  for (int64_t i = 0; i < std::ssize(filter); ++i)
    filter[i] /= i % (2 * 9 * shape[1]) < 9 ? 1e5F : 1;
  input(1, 3, 3) = 1e4F;
  expect_within_own_windows();
}

TEST_P(HostWinograd, CountsAreExact) {
  prepare_conv();
  for (float& x : frame->edit(kImage)) x = x > 0 ? 1 : 0;
  std::ranges::fill(frame->edit(kFilter), 0.25F);
  EXPECT_EQ(run(), testing::evaluate_images(graph, frame->values())[graph.outputs.front()]);
}

// Only the tiles let a small change of a pixel reach the last bits of outputs beyond its window.
TEST_P(HostWinograd, OrdinaryWeightsTakeTheTilesAndAMaskDoesNot) {
  prepare_conv();
  const auto reaches_the_first_pixel = [&] {
    const Floats before = run();
    for (int64_t channel = 0; channel < shape[1]; ++channel) input(channel, 2, 2) *= -0.9F;
    const Floats& after = run();
    int changed = 0;
    for (size_t i = 0; i < after.size(); i += shape[2] * shape[3])
      changed += after[i] != before[i] ? 1 : 0;
    return changed > 0;
  };
  EXPECT_TRUE(reaches_the_first_pixel());
  Floats& filter = frame->edit(kFilter);
  for (size_t i = 8; i < filter.size(); i += 9) filter[i] = 0;
  EXPECT_FALSE(reaches_the_first_pixel());
}

INSTANTIATE_TEST_SUITE_P(Texture, HostWinograd, ::testing::ValuesIn(cpu::supported_isas()),
                         testing::name_of_isa);

}  // namespace
}  // namespace torch_accel::texture
