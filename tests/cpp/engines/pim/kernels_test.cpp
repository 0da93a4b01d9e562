#include <numbers>

#include "core/half.h"
#include "engines/pim/every_isa.h"

namespace torch_accel::testing {
namespace {

using graph::Function;

// Every magnitude from subnormal to huge, in both signs.
Floats telling_numbers() {
  Floats numbers{0, INFINITY, std::nanf(""), 1, 1e-42F};
  for (int i = 0; i < 1700; ++i) numbers.push_back(static_cast<float>(1e-37 * std::pow(1.107, i)));
  for (const float number : Floats(numbers)) numbers.push_back(-number);
  return numbers;
}

TEST_P(EveryIsa, FunctionsAreWithinAFewUlps) {
  struct Case {
    graph::Mapping mapping;
    double (*exact)(double);
    double slack = 1e-37;  // Absolute.
  };
  const Floats x = telling_numbers();
  Floats y(x.size());
  for (const auto& [mapping, exact, slack] :
       std::vector<Case>{{{Function::kExp}, [](double v) { return std::exp(v); }},
                         {{Function::kLog, 1}, [](double v) { return std::log(v); }},
                         {{Function::kLog1p}, [](double v) { return std::log1p(v); }},
                         {{Function::kTanh}, [](double v) { return std::tanh(v); }},
                         {{Function::kSigmoid}, [](double v) { return 1 / (1 + std::exp(-v)); }},
                         {{Function::kRsqrt}, [](double v) { return 1 / std::sqrt(v); }},
                         {{Function::kElu, 1}, [](double v) { return v > 0 ? v : std::expm1(v); }},
                         {{Function::kErf}, [](double v) { return std::erf(v); }},
                         {{Function::kSin}, [](double v) { return std::sin(v); }, 1e-7},
                         {{Function::kCos}, [](double v) { return std::cos(v); }, 1e-7},
                         {{Function::kGelu},
                          [](double v) { return v * std::erfc(-v / std::numbers::sqrt2) / 2; },
                          5e-7}}) {
    GetParam()->map(mapping, {x.data(), 0}, {}, {y.data(), 0, 1, std::ssize(x)});
    for (size_t i = 0; i < x.size(); ++i) {
      const auto want = static_cast<float>(exact(x[i]));
      const bool is_right = std::isfinite(want)
                                ? std::abs(y[i] - want) <= 6e-7 * std::abs(want) + slack
                                : are_close({y[i]}, {want});
      ASSERT_TRUE(is_right) << static_cast<int>(mapping.function) << " of " << x[i] << " is "
                            << y[i];
    }
  }
}

TEST_P(EveryIsa, EverySixteenBitWeightIsReadExactly) {
  const std::array<float (*)(uint16_t), 2> widen{core::from_half, core::from_bfloat16};
  const float one = 1;
  for (size_t type = 1; type <= widen.size(); ++type) {
    for (int first = 0; first < 1 << 16; first += pim::kBankRows) {
      std::array<uint16_t, pim::kBankRows> bank{};
      std::iota(bank.begin(), bank.end(), first);
      Floats want(pim::kBankRows);
      std::ranges::transform(bank, want.begin(), widen.at(type - 1));
      Floats from_bank(pim::kBankRows);
      Floats from_rows(pim::kBankRows);
      GetParam()->multiply_banks[type]({bank.data(), 0, 1, 0, 1}, {&one, 0, 1}, from_bank.data(),
                                       nullptr);
      GetParam()->multiply_rows[type]({bank.data(), 1, pim::kBankRows, 1, 1}, {&one, 0, 1},
                                      from_rows.data(), nullptr);
      ASSERT_TRUE(are_close(from_bank, want, 0));
      ASSERT_TRUE(are_close(from_rows, want, 0));

      std::array<uint16_t, pim::kBankRows> narrowed{};
      GetParam()->narrow[type](want.data(), pim::kBankRows, narrowed.data());
      GetParam()->widen[type]({narrowed.data(), 0}, {from_rows.data(), 0, 1, pim::kBankRows});
      ASSERT_TRUE(are_close(from_rows, want, 0));
    }
  }
}

TEST_P(EveryIsa, ProductsOfAnyRowsAndLayout) {
  for (int variant = 0; variant < 4 * 15; ++variant) {
    const bool is_large = variant >= 4 * 14;
    const int64_t rows = is_large ? 149 : variant / 4 + 1;
    const int64_t depth = is_large ? 530 : 37;
    const bool by_column = variant % 4 >= 2;
    const int64_t units = is_large ? 70 : 101;
    context.weights_recur = variant % 2 == 0;
    graph::Builder builder;
    const graph::Shape strides = by_column ? graph::Shape{1, units} : graph::Shape{depth, 1};
    const std::vector inputs{builder.input({{rows, depth}}),
                             builder.input({{units, depth}, strides}), builder.input({{units}})};
    const auto outputs = builder.step(graph::Op::kMatMul, inputs, graph::MatMulParams{});
    prepare(std::move(builder).finish(outputs));
    frame->threads = 3;
    run();
    Floats want;
    for (int64_t i = 0; i < rows * units; ++i) {
      want.push_back((*frame)[2][i % units]);
      for (int64_t k = 0; k < depth; ++k) {
        want.back() += (*frame)[0][i / units * depth + k] *
                       (*frame)[1][i % units * strides[0] + k * strides[1]];
      }
    }
    EXPECT_TRUE(are_close(output(0), want)) << variant;
    EXPECT_EQ(counter("pim_weight_loads"), static_cast<int>(context.weights_recur));
  }
}

TEST_P(EveryIsa, APackTakesSixteenBitsOnlyIfNothingIsLost) {
  core::OneThread alone;
  const auto type_of = [&](float odd_one) {
    Floats weights(300 * 37, 1.5F);
    weights.back() = odd_one;
    return pim::lay_out_in_banks(*GetParam(), {weights.data(), graph::Type::kFloat32, {1, 300, 37}},
                                 core::Precision::kFp32, alone)
        .format;
  };
  EXPECT_EQ(type_of(0x1.02p100F), pim::Format::kBFloat16);
  EXPECT_NE(type_of(0x1.004p0F), pim::Format::kBFloat16);
  EXPECT_EQ(type_of(0x1.002p0F), pim::Format::kFloat32);
  EXPECT_EQ(type_of(0x1.004p16F), pim::Format::kFloat32);
  EXPECT_EQ(type_of(0x1.004p-15F), pim::Format::kFloat32);
}

TEST(Half, NarrowingRoundsToNearestEven) {
  EXPECT_EQ(core::from_half(0x3c00), 1);
  EXPECT_EQ(core::from_half(0x8001), -0x1p-24F);
  for (uint16_t half = 0; half < 0x7bff; ++half) {
    const float middle = (core::from_half(half) + core::from_half(half + 1)) / 2;
    ASSERT_EQ(core::to_half(std::nextafter(middle, 0.0F)), half);
    ASSERT_EQ(core::to_half(middle), half + half % 2);
    ASSERT_EQ(core::to_half(-std::nextafter(middle, INFINITY)), 0x8000 + half + 1);
  }
  EXPECT_EQ(core::from_half(core::to_half(65519)), 65504);
  EXPECT_EQ(core::from_half(core::to_half(65520)), INFINITY);
  EXPECT_TRUE(std::isnan(core::from_half(core::to_half(std::nanf("")))));
}

}  // namespace
}  // namespace torch_accel::testing
