#include "engines/opencl/elementwise.h"

#include <algorithm>

#include "core/arithmetic.h"
#include "engines/opencl/walk.h"

namespace torch_accel::opencl::ops {
namespace {

constexpr size_t kIndexOperand = arguments::kOperands - 1;

#define TORCH_ACCEL_ROW(name, typing, operands, ...) \
  FunctionRow{Function::name, #name, Typing::typing, operands},
constexpr std::array kRows{TORCH_ACCEL_FUNCTIONS(TORCH_ACCEL_ROW)};
#undef TORCH_ACCEL_ROW

bool computes_in_long(Function function, std::span<const Array* const> operands) {
  const Typing typing = kRows.at(static_cast<size_t>(function)).typing;
  return typing != Typing::kMath && typing != Typing::kFloating &&
         typing != Typing::kInternalReal && std::ranges::none_of(operands, [](const Array* each) {
           return is_real(each->type) || std::holds_alternative<double>(each->value);
         });
}

}  // namespace

std::span<const FunctionRow> function_rows() { return kRows; }

void map(Runner& runner, const Array& result, Function function, const std::vector<Array>& inputs,
         const std::optional<Lookup>& lookup) {
  static const Array none;
  std::array<const Array*, arguments::kOperands> operands{};
  operands.fill(&none);
  operands[0] = &result;
  for (size_t i = 0; i < inputs.size(); ++i) operands.at(i + 1) = &inputs[i];

  arguments::Map parameters{};
  Array first_slice;
  if (lookup) {
    parameters.lookup_size = static_cast<int>(inputs[0].sizes[lookup->axis]);
    parameters.lookup_stride = static_cast<int>(inputs[0].strides[lookup->axis]);
    first_slice = inputs[0].narrowed(lookup->axis, 0, 1);
    operands[1] = &first_slice;
    operands[kIndexOperand] = &lookup->index;
  }
  const std::vector<Loop> loops = simplified(loops_over(result.sizes, operands), 0);
  const bool is_whole = computes_in_long(function, operands);
  const bool index_changes = lookup && loops[0].strides[kIndexOperand] != 0;
  parameters.function = static_cast<int>(function);
  parameters.count = static_cast<int>(inputs.size()) + 1;
  parameters.walk = walk_of(loops, index_changes ? 1 : runner.family().lanes);
  parameters.span = static_cast<int>(runner.span_for(parameters.walk.steps));

  std::array<Use, arguments::kOperands> uses{};
  for (size_t i = 0; i < operands.size(); ++i) {
    parameters.operands[i] = operand_of(*operands.at(i), is_whole);
    uses.at(i) = i == 0 ? writes(result) : reads(*operands.at(i));
  }
  runner.launch({"map.cl", "map", is_whole},
                {core::ceil_div(parameters.walk.steps, parameters.span), 1, 1}, uses,
                by_value(parameters));
}

Array as_row_major(Runner& runner, const Array& array, Type type) {
  if (array.type == type && array.is_row_major()) return array;
  Array plain = runner.scratch(array.sizes, type);
  copy(runner, plain, array);
  return plain;
}

}  // namespace torch_accel::opencl::ops
