#include "engines/pim/layout.h"

#include "core/half.h"
#include "core/pages.h"
#include "cpu/team.h"
#include "engines/pim/host_kernels.h"

namespace torch_accel::pim {
namespace {

using graph::Type;

// Below this, many of a matrix's weights would be subnormal halves, with few digits.
constexpr float kSmallestLargestWeight = 0x1p-10F;
// Such a block of a bank stays in the first-level cache while it is transposed.
constexpr int64_t kBlockInputs = 256;

// Shares the items among the threads if the matrix is large enough.
void for_each_item(const StridedMatrix& matrix, core::Threads& threads, int64_t count,
                   const std::function<void(int64_t item, int64_t worker)>& task) {
  constexpr int64_t kWeightsPerThread = int64_t{1} << 16;
  const int64_t useful = matrix.shape.outputs() * matrix.shape.inputs / kWeightsPerThread;
  cpu::run_items(threads, std::clamp<int64_t>(useful, 1, threads.thread_count()), {&count, 1},
                 [&](int64_t /*phase*/, int64_t item, int64_t worker) { task(item, worker); });
}

// One of the matrix's strides is 1.
Type type_for(const HostKernels& kernels, const StridedMatrix& matrix, bool prefer_half,
              core::Threads& threads) {
  if (matrix.type != Type::kFloat32) return matrix.type;
  constexpr int64_t kLinesPerItem = 64;
  const bool is_by_row = matrix.input_stride == 1;
  const int64_t lines = is_by_row ? matrix.shape.outputs() : matrix.shape.inputs;
  const int64_t length = is_by_row ? matrix.shape.inputs : matrix.shape.outputs();
  const int64_t stride = is_by_row ? matrix.row_stride : matrix.input_stride;
  std::vector<Survey> surveys(threads.thread_count());
  for_each_item(
      matrix, threads, core::ceil_div(lines, kLinesPerItem), [&](int64_t item, int64_t worker) {
        Survey own = surveys[worker];
        for (int64_t line = item * kLinesPerItem;
             line < std::min((item + 1) * kLinesPerItem, lines) &&
             (prefer_half || own.are_bfloat16s || own.are_halves);
             ++line) {
          kernels.survey(static_cast<const float*>(matrix.elements) + line * stride, length, own);
        }
        surveys[worker] = own;
      });
  if (std::ranges::all_of(surveys, &Survey::are_bfloat16s)) return Type::kBFloat16;
  const float largest = std::ranges::max(surveys, {}, &Survey::largest).largest;
  const bool may_round =
      prefer_half && largest < core::kHalfOverflow && largest >= kSmallestLargestWeight;
  return may_round || std::ranges::all_of(surveys, &Survey::are_halves) ? Type::kHalf
                                                                        : Type::kFloat32;
}

BankedMatrix fill_banks(const HostKernels& kernels, const StridedMatrix& matrix, Type type,
                        core::Threads& threads) {
  const MatrixShape& shape = matrix.shape;
  const int64_t input_bytes = kBankRows * bytes_of(type);
  auto banks = core::allocate_pages<std::byte>(
      shape.gates * core::ceil_div(shape.units, kBankRows) * shape.inputs * input_bytes);
  for_each_item(matrix, threads, shape.groups(), [&](int64_t group, int64_t /*worker*/) {
    alignas(core::kCacheLineBytes) float block[kBlockInputs * kBankRows];
    for (int64_t input = 0; input < shape.inputs; input += kBlockInputs) {
      const int64_t inputs = std::min(kBlockInputs, shape.inputs - input);
      for (int64_t i = 0; i < shape.banks_in(group); ++i) {
        const auto [first_row, rows] = shape.bank(group, i);
        if (rows < kBankRows) std::fill_n(block, inputs * kBankRows, 0.0F);
        kernels.widen[static_cast<size_t>(matrix.type)](
            {matrix.address_of(first_row, input), matrix.input_stride, matrix.row_stride},
            {block, kBankRows, inputs, rows});
        kernels.narrow[static_cast<size_t>(type)](
            block, inputs * kBankRows,
            &banks[((shape.banks_before(group) + i) * shape.inputs + input) * input_bytes]);
      }
    }
  });
  return {std::move(banks), type};
}

}  // namespace

float StridedMatrix::at(int64_t row, int64_t input) const {
  if (type == Type::kFloat32) return *static_cast<const float*>(address_of(row, input));
  const uint16_t bits = *static_cast<const uint16_t*>(address_of(row, input));
  return type == Type::kHalf ? core::from_half(bits) : core::from_bfloat16(bits);
}

BankedMatrix round_into_banks(const StridedMatrix& matrix, Type type) {
  core::OneThread alone;
  return fill_banks(host_kernels(cpu::supported_isas().back()), matrix, type, alone);
}

BankedMatrix lay_out_in_banks(const HostKernels& kernels, const StridedMatrix& matrix,
                              bool prefer_half, core::Threads& threads) {
  return fill_banks(kernels, matrix, type_for(kernels, matrix, prefer_half, threads), threads);
}

}  // namespace torch_accel::pim
