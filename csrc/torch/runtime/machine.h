#pragma once

#include "policy/costs.h"

namespace torch_accel::runtime {

// The engines, PyTorch's threads, and ATen's rates, which are calibrated on first need.
const policy::Machine& machine();

// For tests of `auto`: what a call seems to take on the stock ops and with a plan. While it is set,
// the cost model proposes every engine.
struct alignas(8) FakeClock {
  float stock_seconds = 0, plan_seconds = 0;
  explicit operator bool() const { return stock_seconds > 0; }
};
inline std::atomic<FakeClock> fake_clock;

}  // namespace torch_accel::runtime
