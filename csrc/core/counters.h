#pragma once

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
  kBytesToDevice,
  kBytesToHost,
  kKernelBuilds,
};

void count(Counter counter, int64_t amount = 1);
std::map<std::string, int64_t> read_counters();
void reset_counters();

}  // namespace torch_accel::core
