#pragma once

#include <cstdint>
#include <limits>
#include <span>
#include <vector>

namespace torch_accel::graph {

// A range of some numbered memory that a task reads or writes.
struct MemoryUse {
  int64_t memory;
  bool writes;
  int64_t begin = 0;
  int64_t end = std::numeric_limits<int64_t>::max();
};

// For each task, the earlier ones that must end before it starts, in rising order.
using Dependencies = std::vector<std::vector<size_t>>;

// Any order that heeds them gives the results of the given one.
Dependencies dependencies_of(std::span<const std::vector<MemoryUse>> tasks);

// Numbers the tasks so that those with one number are independent. Each gets the lowest that it
// can, but at most `reach` below the highest before it, since early results hold memory.
std::vector<int64_t> waves_of(const Dependencies& dependencies, int64_t reach);

// An order that heeds them, in which an urgent task starts as soon as it can.
std::vector<size_t> urgent_first(const Dependencies& dependencies, const std::vector<bool>& urgent);

}  // namespace torch_accel::graph
