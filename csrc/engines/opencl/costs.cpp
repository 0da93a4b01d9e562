#include "engines/opencl/costs.h"

#include "core/text.h"
#include "engines/opencl/elementwise.h"
#include "engines/opencl/products.h"
#include "policy/calibration.h"

namespace torch_accel::opencl::ops {
namespace {

using graph::Probe;

Array zeros(Runner& runner, const Shape& sizes) {
  Array array = runner.scratch(sizes);
  array.memory->zero_if_blank();
  return array;
}

// `count` commands and a wait.
Probe probe_of(Runner& runner, graph::Term term, int count, const std::function<void()>& command) {
  Probe probe{term, {}, [&runner, count, command](core::Threads& /*own*/) {
                for (int i = 0; i < count; ++i) command();
                runner.queue().finish();
              }};
  probe.work[graph::kRuns] = 1;
  probe.work[graph::kLaunches] = count;
  return probe;
}

Probe sum_probe(Runner& runner, graph::Term term, int64_t elements, int count) {
  const Array x = zeros(runner, {elements});
  Probe probe = probe_of(runner, term, count, [&runner, x] { map(runner, x, Function::neg, {x}); });
  probe.work[graph::kBytes] = 2.0 * count * static_cast<double>(x.memory->bytes());
  return probe;
}

Probe product_probe(Runner& runner) {
  constexpr int64_t kSide = 512;
  const Array x = zeros(runner, {1, kSide, kSide});
  const Array y = zeros(runner, x.sizes);
  Probe probe =
      probe_of(runner, graph::kMultiplyAdds, 1, [&runner, x, y] { multiply(runner, y, x, x); });
  probe.work[graph::kMultiplyAdds] = kSide * kSide * kSide;
  probe.work[graph::kBytes] = 3 * static_cast<double>(x.memory->bytes());
  return probe;
}

Probe transfer_probe(Runner& runner) {
  const Array x = zeros(runner, {1 << 19});
  Probe probe = probe_of(runner, graph::kBytesMoved, 1, [&runner, x] {
    copy(runner, x.narrowed(0, 0, 1), Array::constant(0.0));
    x.memory->on_host(core::Access::kRead);
  });
  probe.work[graph::kBytesMoved] = static_cast<double>(x.memory->bytes());
  return probe;
}

}  // namespace

policy::Rates rates_of(int device) {
  Runner runner(device);
  const core::Settings settings = core::settings();
  const std::string identity =
      core::concat("opencl\n", runner.info().name, "\n", runner.info().driver, "\n",
                   runner.family().is_gpu_shaped, static_cast<int>(settings.gemm),
                   static_cast<int>(settings.copies));
  if (const auto known = policy::known_calibration(identity)) return known->rates;
  const std::array probes{
      sum_probe(runner, graph::kRuns, 16, 1), sum_probe(runner, graph::kLaunches, 16, 32),
      sum_probe(runner, graph::kBytes, 1 << 20, 4), product_probe(runner), transfer_probe(runner)};
  core::OneThread alone;
  return policy::calibrate(identity, probes, alone);
}

}  // namespace torch_accel::opencl::ops
