#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <string>

namespace torch_accel::core {

enum class Counter : uint8_t {
  kPimOps,
  kPimWeightLoads,
  kTextureOps,
  kImageLaunches,
  kOpenclOps,
  kAtenOps,
  kFusionGroups,
  kCapturedCalls,
  kBytesToDevice,
  kBytesToHost,
  kKernelBuilds,
};

constexpr size_t kCounterCount = static_cast<size_t>(Counter::kKernelBuilds) + 1;

void count(Counter counter, int64_t amount = 1);
std::map<std::string, int64_t> read_counters();
void reset_counters();

// While it lives, it gets this thread's counts instead of the process, for work that the program
// has not asked for. Kernel builds still count, since they happen once.
class OwnCounters {
 public:
  OwnCounters();
  ~OwnCounters();
  OwnCounters(const OwnCounters&) = delete;
  OwnCounters& operator=(const OwnCounters&) = delete;

  // Whether one lives on this thread.
  static bool exist();

  [[nodiscard]] int64_t operator[](Counter counter) const {
    return values_.at(static_cast<size_t>(counter));
  }
  [[nodiscard]] std::map<std::string, int64_t> read() const;

 private:
  mutable std::array<int64_t, kCounterCount> values_{};
  int64_t* outer_;
};

}  // namespace torch_accel::core
