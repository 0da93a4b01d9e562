#include "torch/runtime/machine.h"

#include <ATen/Parallel.h>
#include <ATen/ops/add.h>
#include <ATen/ops/conv2d.h>
#include <ATen/ops/ones.h>
#include <ATen/record_function.h>
#include <torch/headeronly/version.h>

#include "core/text.h"
#include "cpu/isa.h"
#include "engines/pim/engine.h"
#include "engines/texture/engine.h"
#include "policy/calibration.h"
#include "torch/runtime/stock_scope.h"

namespace torch_accel::runtime {
namespace {

class AtenThreads final : public core::Threads {
 public:
  [[nodiscard]] int64_t thread_count() const override {
    // Only OpenMP promises that the ranges run at the same time.
    return AT_PARALLEL_OPENMP != 0 ? at::get_num_threads() : 1;
  }
  void run_together(int64_t count, const RangeTask& task) override {
    at::parallel_for(0, count, 1, task);
  }
};

graph::Probe sum_probe(graph::Term term, int64_t elements) {
  const at::Tensor x = at::ones({elements}, at::kFloat);
  graph::Probe probe{term, {}, [x, y = at::ones({elements}, at::kFloat)](core::Threads& /*own*/) {
                       at::add(x, y);
                     }};
  probe.work[graph::kLaunches] = 1;
  probe.work[graph::kBytes] = 3 * static_cast<double>(x.nbytes());
  return probe;
}

graph::Probe conv_probe(graph::Term term, int64_t channels, int64_t side) {
  const at::Tensor x = at::ones({1, channels, side, side}, at::kFloat);
  const at::Tensor filter = at::ones({channels, channels, 3, 3}, at::kFloat);
  graph::Probe probe{
      term, {}, [x, filter](core::Threads& /*own*/) { at::conv2d(x, filter, {}, 1, 1); }};
  probe.work[graph::kLayers] = 1;
  probe.work[graph::kMultiplyAdds] = static_cast<double>(side * side * filter.numel());
  probe.work[graph::kBytes] = static_cast<double>(2 * x.nbytes() + filter.nbytes());
  return probe;
}

policy::Rates aten_rates() {
  if (fake_clock.load()) return {{{1, 1, 1, 1, 1, 1}}};
  const std::string identity =
      core::concat("aten " TORCH_VERSION "\n", cpu::cpu_identity(), "\n", at::get_num_threads());
  if (const auto known = policy::known_calibration(identity)) return known->rates;
  const StockScope stock;
  const at::DisableRecordFunctionGuard unseen;
  const c10::impl::ForceDispatchKeyGuard plain(c10::default_included_set,
                                               c10::default_excluded_set);
  const std::array probes{sum_probe(graph::kLaunches, 16), sum_probe(graph::kBytes, 1 << 19),
                          conv_probe(graph::kLayers, 8, 8),
                          conv_probe(graph::kMultiplyAdds, 96, 28)};
  return policy::calibrate(identity, probes, machine().threads);
}

}  // namespace

const policy::Machine& machine() {
  // Never destroyed: plans and packs refer to the engines.
  static const std::array<const graph::Engine*, 2> engines{new pim::Engine, new texture::Engine};
  static const policy::Machine instance{engines, *new AtenThreads, aten_rates};
  return instance;
}

}  // namespace torch_accel::runtime
