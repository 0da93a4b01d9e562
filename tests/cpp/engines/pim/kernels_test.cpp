#include <numbers>

#include "core/half.h"
#include "engines/pim/every_isa.h"

namespace torch_accel::testing {
namespace {

using graph::Function;

constexpr float kInfinity = std::numeric_limits<float>::infinity();

// Every magnitude from subnormal to huge, in both signs.
Floats telling_numbers() {
  Floats numbers{0, kInfinity, std::nanf(""), 1, 1e-42F};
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
                         {{Function::kGelu},
                          [](double v) { return v * std::erfc(-v / std::numbers::sqrt2) / 2; },
                          5e-7}}) {
    GetParam()->map(mapping, x.data(), nullptr, y.data(), std::ssize(x));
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
      GetParam()->multiply_banks[type]({bank.data(), 0, 1, 0, 1}, {&one, 0, 1}, from_bank.data());
      GetParam()->multiply_rows[type]({bank.data(), 1, pim::kBankRows, 1, 1}, {&one, 0, 1},
                                      from_rows.data());
      ASSERT_TRUE(are_close(from_bank, want, 0));
      ASSERT_TRUE(are_close(from_rows, want, 0));
    }
  }
}

TEST_P(EveryIsa, ProductsOfAnyRowsAndLayout) {
  constexpr int64_t kInputs = 37;
  for (int variant = 0; variant < 3 * 14; ++variant) {
    const int64_t rows = variant / 3 + 1;
    const bool by_column = variant % 3 == 2;
    const int64_t units = by_column ? 112 : 101;
    context.weights_recur = variant % 3 == 0;
    graph::Builder builder;
    const graph::Shape strides = by_column ? graph::Shape{1, units} : graph::Shape{kInputs, 1};
    const std::vector inputs{builder.input({{rows, kInputs}}),
                             builder.input({{units, kInputs}, strides}), builder.input({{units}})};
    const auto outputs = builder.step(graph::Op::kMatMul, inputs, graph::MatMulParams{});
    prepare(std::move(builder).finish(outputs));
    run();
    Floats want;
    for (int64_t i = 0; i < rows * units; ++i) {
      want.push_back((*frame)[2][i % units]);
      for (int64_t k = 0; k < kInputs; ++k) {
        want.back() += (*frame)[0][i / units * kInputs + k] *
                       (*frame)[1][i % units * strides[0] + k * strides[1]];
      }
    }
    EXPECT_TRUE(are_close(output(0), want)) << variant;
    EXPECT_EQ(counter("pim_weight_loads"), static_cast<int>(context.weights_recur));
  }
}

TEST(Half, NarrowingRoundsToNearestEven) {
  EXPECT_EQ(core::from_half(0x3c00), 1);
  EXPECT_EQ(core::from_half(0x8001), -0x1p-24F);
  for (uint16_t half = 0; half < 0x7bff; ++half) {
    const float middle = (core::from_half(half) + core::from_half(half + 1)) / 2;
    ASSERT_EQ(core::to_half(std::nextafter(middle, 0.0F)), half);
    ASSERT_EQ(core::to_half(middle), half + half % 2);
    ASSERT_EQ(core::to_half(-std::nextafter(middle, kInfinity)), 0x8000 + half + 1);
  }
  EXPECT_EQ(core::from_half(core::to_half(65519)), 65504);
  EXPECT_EQ(core::from_half(core::to_half(65520)), kInfinity);
  EXPECT_TRUE(std::isnan(core::from_half(core::to_half(std::nanf("")))));
}

}  // namespace
}  // namespace torch_accel::testing
