#pragma once

#include <chrono>

#include "policy/costs.h"

namespace torch_accel::policy {

// A probe of `term` that runs a chain of `layers` products or 1x1 convs on the engine, each with
// `channels` inputs and outputs at `side` by `side` positions.
Probe layer_probe(const Engine& engine, const Context& context, Term term, Op op, int64_t channels,
                  int64_t side, int64_t layers = 1);

// The rates that explain the probes' times, none of them negative.
Rates fit(std::span<const Probe> probes, std::span<const double> seconds);

struct Calibration {
  Rates rates;
  std::chrono::system_clock::time_point time;
};

// A cache entry's calibration, unless it could not have been measured.
std::optional<Calibration> parse_calibration(std::string_view blob);
// What this process or the disk cache has for an engine's identity.
std::optional<Calibration> known_calibration(const std::string& identity);
// Times the probes, which takes some hundredths of a second, and makes their rates known. Known
// rates that are faster stay, since a busy machine only makes things slower.
Rates calibrate(const std::string& identity, std::span<const Probe> probes, core::Threads& threads);
// The known rates, or else new ones.
Rates rates_of(const Engine& engine, const Context& context, core::Threads& threads);

}  // namespace torch_accel::policy
