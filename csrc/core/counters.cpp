#include "core/counters.h"

#include <array>
#include <atomic>
#include <utility>

namespace torch_accel::core {
namespace {

constexpr std::array kNames{"pim_ops",        "pim_weight_loads", "texture_ops",
                            "image_launches", "opencl_ops",       "aten_ops",
                            "fusion_groups",  "captured_calls",   "bytes_to_device",
                            "bytes_to_host",  "kernel_builds"};
static_assert(kNames.size() == kCounterCount);

std::array<std::atomic<int64_t>, kNames.size()> values;
thread_local int64_t* own_values = nullptr;

std::map<std::string, int64_t> by_name(const auto& counts) {
  std::map<std::string, int64_t> result;
  for (size_t i = 0; i < kNames.size(); ++i) result[kNames[i]] = counts[i];
  return result;
}

}  // namespace

void count(Counter counter, int64_t amount) {
  if (own_values != nullptr && counter != Counter::kKernelBuilds) {
    own_values[static_cast<size_t>(counter)] += amount;
  } else {
    values[static_cast<size_t>(counter)].fetch_add(amount, std::memory_order_relaxed);
  }
}

std::map<std::string, int64_t> read_counters() { return by_name(values); }

void reset_counters() {
  for (auto& value : values) value.store(0);
}

OwnCounters::OwnCounters() : outer_(std::exchange(own_values, values_.data())) {}

OwnCounters::~OwnCounters() { own_values = outer_; }

bool OwnCounters::exist() { return own_values != nullptr; }

std::map<std::string, int64_t> OwnCounters::read() const { return by_name(values_); }

}  // namespace torch_accel::core
