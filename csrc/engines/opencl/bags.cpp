#include "engines/opencl/bags.h"

#include "core/arithmetic.h"

namespace torch_accel::opencl::ops {
namespace {

arguments::Rows rows_of(const Array& array) {
  if (array.is_constant()) return {};
  return {array.type, static_cast<int>(array.offset), static_cast<int>(array.strides.front()),
          static_cast<int>(array.strides.back())};
}

}  // namespace

void sum_rows(Runner& runner, const Array& result, const Array& source,
              std::span<const Contribution> contributions, const Array& weights, Total total) {
  const int64_t bags = result.sizes[0];
  // A counting sort, which keeps the order within each bag.
  std::vector<int> starts(bags + 1);
  for (const Contribution& each : contributions) {
    if (each.to >= 0) ++starts[each.to + 1];
  }
  constexpr int64_t kMostTurnsPerRow = 8;
  runner.require_loops(kMostTurnsPerRow * std::ranges::max(starts));
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  std::vector<int> next = starts;
  std::vector<arguments::Entry> entries(std::max(starts.back(), 1));
  for (int slot = 0; slot < std::ssize(contributions); ++slot) {
    const auto& [to, from, factor] = contributions[slot];
    if (to >= 0) entries[next[to]++] = {static_cast<int>(from), slot, factor};
  }

  const int64_t columns = result.sizes[1];
  const int64_t span = runner.family().lanes * runner.span_for(0);
  const arguments::Bags parameters{static_cast<int>(bags),
                                   static_cast<int>(columns),
                                   static_cast<int>(span),
                                   static_cast<int>(!weights.is_constant()),
                                   static_cast<int>(total == Total::kMean),
                                   rows_of(result),
                                   rows_of(source),
                                   rows_of(weights)};
  const Array listed_starts = runner.upload(std::as_bytes(std::span(starts)));
  const Array listed_entries = runner.upload(std::as_bytes(std::span(entries)));
  runner.launch({"bags.cl", "sum_bags"}, {core::ceil_div(columns, span), bags, 1},
                std::array{writes(result), reads(source), reads(weights), reads(listed_starts),
                           reads(listed_entries)},
                by_value(parameters));
}

}  // namespace torch_accel::opencl::ops
