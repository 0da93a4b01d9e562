#include "core/half.h"
#include "engines/pim/every_isa.h"
#include "engines/pim/integer_kernels.h"

namespace torch_accel::testing {
namespace {

using core::Precision;
using pim::Format;
using pim::kBankRows;
using pim::kBlockInputs;
using pim::kGroupRows;
using pim::QuantizedBlock;

constexpr std::array kFormats{Format::kInt8, Format::kInt4};

Floats normal_numbers(int64_t count, unsigned seed) {
  std::mt19937 random(seed);
  std::normal_distribution<float> normal;
  Floats numbers(count);
  for (float& number : numbers) number = normal(random);
  return numbers;
}

// Banks as format.h describes them, read one weight at a time.
struct Banks {
  Format format;
  int64_t inputs;
  std::vector<std::byte> bytes;

  [[nodiscard]] int byte_at(int64_t unit, int64_t place) const {
    return static_cast<int>(
        bytes.at(unit / kBankRows * bank_bytes(format, inputs) + unit % kBankRows * 4 + place));
  }
  [[nodiscard]] int integer(int64_t unit, int64_t input) const {
    const int64_t k = input % kBlockInputs;
    const int64_t first = codes_at(format, input / kBlockInputs) + k % 4;
    if (format == Format::kInt8) return byte_at(unit, first + k / 4 * pim::kLineBytes) - 128;
    return pim::kLevels.at(byte_at(unit, first + k / 8 * pim::kLineBytes) >> (k & 4) & 15);
  }
  [[nodiscard]] float scale(int64_t unit, int64_t input) const {
    const int64_t block = input / kBlockInputs;
    const int64_t place = scales_at(format, block) + block % 2 * 2;
    return core::from_bfloat16(byte_at(unit, place) | byte_at(unit, place + 1) << 8);
  }
  [[nodiscard]] double weight(int64_t unit, int64_t input) const {
    return integer(unit, input) * static_cast<double>(scale(unit, input));
  }
};

std::vector<const pim::IntegerKernels*> all_integer_kernels() {
  std::vector<const pim::IntegerKernels*> all;
  for (const cpu::Isa isa : cpu::supported_isas()) {
    all.push_back(&pim::integer_kernels(isa, false));
    if (cpu::has_dot_product(isa)) all.push_back(&pim::integer_kernels(isa, true));
  }
  return all;
}

class EveryDot : public ::testing::TestWithParam<const pim::IntegerKernels*> {
 protected:
  // `weights` are [unit][input], and fill their banks.
  static Banks pack(Format format, const Floats& weights, int64_t inputs, pim::Loss& loss) {
    const int64_t banks = std::ssize(weights) / inputs / kBankRows;
    const int64_t blocks = pim::blocks_in(inputs);
    Banks packed{format, inputs, std::vector<std::byte>(banks * bank_bytes(format, inputs))};
    for (int64_t i = 0; i < banks * blocks; ++i) {
      Floats block(kBlockInputs * kBankRows);
      for (int64_t j = 0; j < std::ssize(block); ++j) {
        const int64_t input = i % blocks * kBlockInputs + j / kBankRows;
        if (input < inputs)
          block[j] = weights[(i / blocks * kBankRows + j % kBankRows) * inputs + input];
      }
      loss += GetParam()->quantize_weights[index_of(format)](
          block.data(), i % blocks, &packed.bytes[i / blocks * bank_bytes(format, inputs)]);
    }
    return packed;
  }
  static Banks pack(Format format, const Floats& weights, int64_t inputs) {
    pim::Loss loss;
    return pack(format, weights, inputs, loss);
  }

  static std::vector<QuantizedBlock> quantize(const Floats& x, int64_t inputs) {
    const int64_t blocks = pim::blocks_in(inputs);
    std::vector<QuantizedBlock> all(x.size() / inputs * blocks);
    for (int64_t row = 0; row < std::ssize(x) / inputs; ++row)
      GetParam()->quantize_row(&x[row * inputs], inputs, &all[row * blocks]);
    return all;
  }

  // Rows of kGroupRows sums, which start at 1.
  static Floats multiply(const Banks& banks, const Floats& x) {
    const std::vector<QuantizedBlock> blocks = quantize(x, banks.inputs);
    const int64_t rows = std::ssize(x) / banks.inputs;
    const int64_t stride = bank_bytes(banks.format, banks.inputs);
    const Floats start(kGroupRows, 1);
    Floats sums(rows * kGroupRows, 1);
    GetParam()->multiply[index_of(banks.format)](
        {banks.bytes.data(), stride, std::ssize(banks.bytes) / stride, 0, banks.inputs,
         rows % 2 * 1024},
        {reinterpret_cast<const float*>(blocks.data()), pim::quantized_floats(banks.inputs), rows},
        sums.data(), rows % 3 == 0 ? nullptr : start.data());
    return sums;
  }

  static Floats reference(const Banks& banks, const Floats& x) {
    const std::vector<QuantizedBlock> blocks = quantize(x, banks.inputs);
    const int64_t units =
        std::ssize(banks.bytes) / bank_bytes(banks.format, banks.inputs) * kBankRows;
    Floats sums(x.size() / banks.inputs * kGroupRows);
    for (int64_t i = 0; i < std::ssize(sums); ++i) {
      double sum = 1;
      for (int64_t k = 0; i % kGroupRows < units && k < banks.inputs; ++k) {
        const QuantizedBlock& block =
            blocks[i / kGroupRows * pim::blocks_in(banks.inputs) + k / kBlockInputs];
        sum += banks.weight(i % kGroupRows, k) * block.codes[k % kBlockInputs] * block.scale;
      }
      sums[i] = static_cast<float>(sum);
    }
    return sums;
  }
};

INSTANTIATE_TEST_SUITE_P(Pim, EveryDot, ::testing::ValuesIn(all_integer_kernels()));

TEST_P(EveryDot, ProductsOfAnyTileEqualThePlainReference) {
  for (const Format format : kFormats) {
    for (int variant = 0; variant < 4 * 9; ++variant) {
      const int64_t inputs = std::array{32, 33, 64, 96, 150}.at(variant % 5);
      const Banks banks =
          pack(format, normal_numbers((variant % 4 + 1) * kBankRows * inputs, 1), inputs);
      const Floats x = normal_numbers((variant / 4 + 1) * inputs, 2);
      ASSERT_TRUE(are_close(multiply(banks, x), reference(banks, x))) << variant;
    }
  }
}

TEST_P(EveryDot, TheLargestCodesDoNotSaturate) {
  for (const Format format : kFormats) {
    for (const int signs : {0, 1, 2, 3}) {
      Floats weights(kBankRows * kBlockInputs, signs % 2 == 0 ? 26 : -26);
      // The others then take the highest int4 code.
      weights[0] = -weights[0] * 32 / 26;
      const Banks banks = pack(format, weights, kBlockInputs);
      const Floats x(kBlockInputs, signs < 2 ? 1 : -1);
      ASSERT_TRUE(are_close(multiply(banks, x), reference(banks, x), 1e-6F));
      EXPECT_NEAR(multiply(banks, x)[1], 1 + 32 * weights[1] * x[0], 4);
    }
  }
}

TEST_P(EveryDot, ActivationsTakeTheNearestCodeAtAnyMagnitude) {
  for (const float magnitude : {1e-25F, 1.0F, 5e37F}) {
    Floats x = normal_numbers(77, 3);
    for (float& each : x) each *= magnitude;
    const std::vector<QuantizedBlock> blocks = quantize(x, 77);
    for (size_t k = 0; k < x.size(); ++k) {
      const QuantizedBlock& block = blocks[k / kBlockInputs];
      ASSERT_NEAR(block.codes[k % kBlockInputs], x[k] / block.scale, 0.5001);
      ASSERT_EQ(std::max<int>(std::ranges::max(block.codes), -std::ranges::min(block.codes)), 127);
    }
  }
}

TEST_P(EveryDot, AnOutlierSpoilsOnlyItsOwnBlock) {
  constexpr int64_t kInputs = 3 * kBlockInputs;
  Floats weights = normal_numbers(kBankRows * kInputs, 4);
  for (int64_t unit = 0; unit < kBankRows; ++unit)
    std::fill_n(&weights[unit * kInputs + kBlockInputs], kBlockInputs, 0.0F);
  for (const Format format : kFormats) {
    const Banks banks = pack(format, weights, kInputs);
    Floats x = normal_numbers(2 * kInputs, 5);
    const Floats without = multiply(banks, x);
    x[kBlockInputs + 3] = 1e30F;
    EXPECT_TRUE(are_close(multiply(banks, x), without, 0));
  }
}

TEST_P(EveryDot, NanAndInfinityComeThroughInTheirOwnRows) {
  constexpr int64_t kInputs = 40;
  Floats weights(kGroupRows * kInputs, 1);
  std::fill_n(weights.begin(), kInputs, -1.0F);
  for (const Format format : kFormats) {
    Floats x(4 * kInputs, 0);
    x[5] = std::nanf("");
    x[6] = x[kInputs + 39] = INFINITY;
    x[2 * kInputs] = -INFINITY;
    Floats want;
    for (const float sum : {std::nanf(""), INFINITY, -INFINITY, 1.0F}) {
      want.push_back(sum == 1 ? sum : -sum);
      want.resize(want.size() + kGroupRows - 1, sum);
    }
    EXPECT_TRUE(are_close(multiply(pack(format, weights, kInputs), x), want, 0));
  }
}

TEST_P(EveryDot, WeightsLoseLessThanByPlainRounding) {
  constexpr int64_t kInputs = 256;
  for (const float magnitude : {1e-12F, 1.0F, 1e12F}) {
    Floats weights = normal_numbers(kGroupRows * kInputs, 6);
    for (float& each : weights) each *= magnitude;
    for (const Format format : kFormats) {
      pim::Loss reported;
      const Banks banks = pack(format, weights, kInputs, reported);
      double errors = 0;
      for (int64_t i = 0; i < std::ssize(weights); ++i)
        errors += std::pow(banks.weight(i / kInputs, i % kInputs) - weights[i], 2);
      // Sixteen even steps up to a block's largest weight lose 0.0074.
      EXPECT_LT(errors / reported.of_weights, format == Format::kInt4 ? 0.006 : 3.2e-5);
      EXPECT_NEAR(reported.of_errors / errors, format == Format::kInt4 ? 1 : 0, 1e-3);
    }
  }
}

Format format_for(const Floats& weights, pim::MatrixShape shape, Precision precision) {
  core::OneThread alone;
  return lay_out_in_banks(pim::host_kernels(cpu::supported_isas().back()),
                          {weights.data(), graph::Type::kFloat32, shape}, precision, alone)
      .format;
}

TEST(IntegerFormats, MatricesThatInt4WouldHurtGetInt8) {
  Floats weights = normal_numbers(8192 * 32, 7);
  EXPECT_EQ(format_for(weights, {1, 200, 200}, Precision::kInt4), Format::kInt4);
  EXPECT_EQ(format_for(weights, {4, 64, 256}, Precision::kInt4), Format::kInt4);
  EXPECT_EQ(format_for(weights, {1, 8192, 32}, Precision::kInt4), Format::kInt8);
  EXPECT_EQ(format_for(weights, {1, 64, 256}, Precision::kInt4), Format::kInt8);
  for (size_t i = 0; i < weights.size(); i += kBlockInputs) weights[i] = 12;
  EXPECT_EQ(format_for(weights, {1, 192, 192}, Precision::kInt4), Format::kInt8);
}

TEST(IntegerFormats, SomeMatricesKeepTheirFloats) {
  Floats weights = normal_numbers(100 * 100, 8);
  for (const Precision precision : {Precision::kInt8, Precision::kInt4}) {
    EXPECT_EQ(format_for(weights, {1, 100, 16}, precision), Format::kFloat32);
    for (const float odd_one : {std::nanf(""), -INFINITY, 1e30F}) {
      weights.back() = odd_one;
      EXPECT_EQ(format_for(weights, {1, 100, 100}, precision), Format::kFloat32);
    }
  }
}

// The rows of one product are quantised by whichever thread comes to them.
TEST_P(EveryIsa, IntegerProductsDoNotDependOnTheThreads) {
  constexpr int64_t kRows = 149;
  constexpr int64_t kInputs = 130;
  context.settings.precision = Precision::kInt8;
  graph::Builder builder;
  const graph::ValueId x = builder.input({{kRows, kInputs}});
  std::vector<graph::ValueId> weights(2);
  for (graph::ValueId& id : weights)
    id = builder.input({.shape = {kInputs, kInputs}, .is_parameter = true});
  std::vector<graph::ValueId> y{x};
  for (const graph::ValueId id : weights)
    y = builder.step(graph::Op::kMatMul, {y[0], id, graph::kAbsent}, graph::MatMulParams{});
  prepare(std::move(builder).finish(y));
  run();
  const Floats alone = output(0);
  frame->threads = 3;
  run();
  EXPECT_TRUE(are_close(output(0), alone, 0));

  Floats want = (*frame)[x];
  for (const graph::ValueId id : weights) {
    const Floats before = std::exchange(want, Floats(want.size()));
    for (int64_t i = 0; i < kRows * kInputs; ++i) {
      for (int64_t k = 0; k < kInputs; ++k)
        want[i] += before[i / kInputs * kInputs + k] * (*frame)[id][i % kInputs * kInputs + k];
    }
  }
  EXPECT_TRUE(are_close(alone, want, 0.04F));
  EXPECT_FALSE(are_close(alone, want, 1e-3F));
}

}  // namespace
}  // namespace torch_accel::testing
