#pragma once

#include <numeric>

#include "graph/plan.h"

// The cost model: a time is a sum over the terms of some work, each at a calibrated rate.

namespace torch_accel::policy {

// The policy is written in terms of the IR throughout.
using namespace graph;

// The seconds for one of each term.
struct Rates {
  Work per_unit;

  [[nodiscard]] double seconds(const Work& work) const {
    return std::inner_product(work.amounts.begin(), work.amounts.end(), per_unit.amounts.begin(),
                              0.0);
  }
};

// The rates that placement should go by. Fixed rules decide for an engine that has none.
struct Costs {
  std::array<std::optional<Rates>, core::kEngineCount> rates;

  std::optional<Rates>& of(core::EngineKind engine) {
    return rates.at(static_cast<size_t>(engine));
  }
  [[nodiscard]] const std::optional<Rates>& of(core::EngineKind engine) const {
    return rates.at(static_cast<size_t>(engine));
  }
};

// What the policy needs from the program around it. It outlives every decision.
struct Machine {
  Engines engines;  // In the order of preference.
  core::Threads& threads;
  Rates (*aten_rates)();
  // An engine may have lost because the machine was busy. It is tried again after this long, and
  // then ever more rarely.
  double seconds_to_retry = 60;
};

}  // namespace torch_accel::policy
