#include "engines/pim/layout.h"

#include <span>

#include "core/half.h"
#include "core/pages.h"

namespace torch_accel::pim {
namespace {

// Below this, many of a matrix's weights would be subnormal halves, with few digits.
constexpr float kSmallestLargestWeight = 0x1p-10F;

bool fits_half(std::span<const float> weights) {
  float largest = 0;
  for (const float weight : weights) {
    if (std::isfinite(weight)) largest = std::max(largest, std::abs(weight));
  }
  return largest < core::kHalfOverflow && (largest >= kSmallestLargestWeight || largest == 0);
}

template <typename From, typename To, typename Convert>
void fill_bank(const From* rows, int64_t row_count, int64_t inputs, To* bank, Convert convert) {
  if (row_count < kBankRows) std::fill_n(bank, inputs * kBankRows, To{});
  // In blocks of columns, so that the strided writes stay in the first-level cache.
  constexpr int64_t kBlock = 64;
  for (int64_t first = 0; first < inputs; first += kBlock) {
    const int64_t last = std::min(first + kBlock, inputs);
    for (int64_t row = 0; row < row_count; ++row) {
      for (int64_t k = first; k < last; ++k) {
        bank[k * kBankRows + row] = convert(rows[row * inputs + k]);
      }
    }
  }
}

template <typename From, typename To, typename Convert = std::identity>
std::shared_ptr<std::byte[]> fill_banks(const RowMajorMatrix& matrix, Convert convert = {}) {
  const MatrixShape& shape = matrix.shape;
  const int64_t elements = shape.gates * core::round_up(shape.units, kBankRows) * shape.inputs;
  auto banks = core::allocate_pages<std::byte>(elements * sizeof(To));
  auto* bank = reinterpret_cast<To*>(banks.get());
  for (int64_t group = 0; group < shape.groups(); ++group) {
    for (int64_t i = 0; i < shape.banks_in(group); ++i, bank += shape.inputs * kBankRows) {
      const auto [first_row, rows] = shape.bank(group, i);
      fill_bank(static_cast<const From*>(matrix.rows) + first_row * shape.inputs, rows,
                shape.inputs, bank, convert);
    }
  }
  return banks;
}

float widen(graph::Type type, uint16_t bits) {
  return type == graph::Type::kHalf ? core::from_half(bits) : core::from_bfloat16(bits);
}

}  // namespace

float RowMajorMatrix::at(int64_t row, int64_t input) const {
  const int64_t index = row * shape.inputs + input;
  if (type == graph::Type::kFloat32) return static_cast<const float*>(rows)[index];
  return widen(type, static_cast<const uint16_t*>(rows)[index]);
}

BankedMatrix round_into_banks(const RowMajorMatrix& matrix, graph::Type type) {
  const auto fill = [&](auto narrow) {
    if (matrix.type == graph::Type::kFloat32) return fill_banks<float, uint16_t>(matrix, narrow);
    return fill_banks<uint16_t, uint16_t>(
        matrix, [&](uint16_t bits) { return narrow(widen(matrix.type, bits)); });
  };
  return {type == graph::Type::kHalf ? fill([](float w) { return core::to_half(w); })
                                     : fill([](float w) { return core::to_bfloat16(w); }),
          type};
}

BankedMatrix lay_out_in_banks(const RowMajorMatrix& matrix, bool prefer_half) {
  using graph::Type;
  if (matrix.type != Type::kFloat32) return {fill_banks<uint16_t, uint16_t>(matrix), matrix.type};
  const size_t count = matrix.shape.gates * matrix.shape.units * matrix.shape.inputs;
  if (prefer_half && fits_half({static_cast<const float*>(matrix.rows), count})) {
    return round_into_banks(matrix, Type::kHalf);
  }
  return {fill_banks<float, float>(matrix), Type::kFloat32};
}

}  // namespace torch_accel::pim
