#include "core/counters.h"

#include <array>
#include <atomic>

namespace torch_accel::core {
namespace {

constexpr std::array kNames{"pim_ops",       "pim_weight_loads", "texture_ops",   "image_launches",
                            "opencl_ops",    "aten_ops",         "fusion_groups", "bytes_to_device",
                            "bytes_to_host", "kernel_builds"};
static_assert(kNames.size() == static_cast<size_t>(Counter::kKernelBuilds) + 1);

std::array<std::atomic<int64_t>, kNames.size()> values;

}  // namespace

void count(Counter counter, int64_t amount) {
  values[static_cast<size_t>(counter)].fetch_add(amount, std::memory_order_relaxed);
}

std::map<std::string, int64_t> read_counters() {
  std::map<std::string, int64_t> result;
  for (size_t i = 0; i < kNames.size(); ++i) result[kNames[i]] = values[i].load();
  return result;
}

void reset_counters() {
  for (auto& value : values) value.store(0);
}

}  // namespace torch_accel::core
