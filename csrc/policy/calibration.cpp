#include "policy/calibration.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>

#include "core/counters.h"
#include "core/disk_cache.h"
#include "core/fork.h"
#include "core/stopwatch.h"
#include "graph/builder.h"
#include "graph/partition.h"
#include "graph/scratch_frame.h"

namespace torch_accel::policy {
namespace {

// The number changes with the terms or the probes.
constexpr const char* kKeyPrefix = "costs 1\n";

using Bytes = std::array<char, sizeof(Calibration)>;

struct Memo {
  std::mutex& mutex = core::make_fork_safe_mutex();
  std::map<std::string, Calibration> known;
};

Memo& memo() {
  static auto* instance = new Memo;
  return *instance;
}

Graph chain_of(Op op, int64_t channels, int64_t side, int64_t layers) {
  const bool is_product = op == Op::kMatMul;
  Builder builder;
  ValueId x =
      builder.input({is_product ? Shape{side * side, channels} : Shape{1, channels, side, side}});
  const ValueId weights =
      builder.input({is_product ? Shape{channels, channels} : Shape{channels, channels, 1, 1}});
  for (int64_t i = 0; i < layers; ++i) {
    x = builder.step(op, {x, weights, kAbsent},
                     is_product ? Params(MatMulParams{}) : Params(ConvParams{}))[0];
  }
  return std::move(builder).finish({x});
}

// The least of a few runs, since noise only adds. The first packs weights.
double time_of(const Probe& probe, core::Threads& threads) {
  constexpr int kFewestRuns = 3;
  constexpr int kMostRuns = 50;
  constexpr double kSeconds = 0.004;
  probe.run(threads);
  double least = std::numeric_limits<double>::infinity();
  const core::Stopwatch all;
  for (int run = 0; run < kFewestRuns || (run < kMostRuns && all.seconds() < kSeconds); ++run) {
    const core::Stopwatch one;
    probe.run(threads);
    least = std::min(least, one.seconds());
  }
  return least;
}

}  // namespace

Probe layer_probe(const Engine& engine, const Context& context, Term term, Op op, int64_t channels,
                  int64_t side, int64_t layers) {
  struct Setup {
    explicit Setup(Graph chain) : graph(std::move(chain)), frame(graph) {}

    Graph graph;
    ScratchFrame frame;
    Partition whole;
    std::unique_ptr<Executable> executable;
  };
  const auto setup = std::make_shared<Setup>(chain_of(op, channels, side, layers));
  setup->whole = partition(setup->graph, std::vector<Assignment>(layers, {engine.kind(), ""}))[0];
  const Context plain{.settings = context.settings,
                      .device = context.device,
                      .threads = context.threads,
                      .is_on_trial = context.is_on_trial};
  setup->executable = engine.compile(setup->graph, setup->whole, plain);
  return {term, engine.work(setup->graph, setup->whole, plain),
          [setup](core::Threads& threads) { setup->frame.run(*setup->executable, threads); }};
}

Rates fit(std::span<const Probe> probes, std::span<const double> seconds) {
  // Each probe is ruled by its own term, so solving for one at a time converges.
  constexpr int kSweeps = 200;
  Rates rates;
  for (int sweep = 0; sweep < kSweeps; ++sweep) {
    for (size_t i = 0; i < probes.size(); ++i) {
      const auto& [term, work, run] = probes[i];
      const double change = (seconds[i] - rates.seconds(work)) / work[term];
      rates.per_unit[term] = std::max(rates.per_unit[term] + change, 0.0);
    }
  }
  return rates;
}

std::optional<Calibration> parse_calibration(std::string_view blob) {
  Bytes bytes;
  if (blob.size() != bytes.size()) return std::nullopt;
  std::ranges::copy(blob, bytes.begin());
  const auto parsed = std::bit_cast<Calibration>(bytes);
  const bool is_plausible = parsed.time.time_since_epoch().count() >= 0 &&
                            std::ranges::all_of(parsed.rates.per_unit.amounts, [](double rate) {
                              return std::isfinite(rate) && rate >= 0;
                            });
  return is_plausible ? std::optional(parsed) : std::nullopt;
}

std::optional<Calibration> known_calibration(const std::string& identity) {
  const std::scoped_lock lock(memo().mutex);
  if (const auto found = memo().known.find(identity); found != memo().known.end()) {
    return found->second;
  }
  const auto blob = core::DiskCache(core::cache_folder()).load(kKeyPrefix + identity);
  const auto parsed = blob ? parse_calibration(*blob) : std::nullopt;
  if (parsed) memo().known[identity] = *parsed;
  return parsed;
}

Rates calibrate(const std::string& identity, std::span<const Probe> probes,
                core::Threads& threads) {
  const core::OwnCounters unseen;
  std::vector<double> seconds;
  Work all;
  for (const Probe& probe : probes) {
    seconds.push_back(time_of(probe, threads));
    all += probe.work;
  }
  Calibration made{fit(probes, seconds), std::chrono::system_clock::now()};
  const auto known = known_calibration(identity);
  if (known && known->rates.seconds(all) < made.rates.seconds(all)) made.rates = known->rates;
  const auto bytes = std::bit_cast<Bytes>(made);
  core::DiskCache(core::cache_folder()).store(kKeyPrefix + identity, {bytes.begin(), bytes.end()});
  const std::scoped_lock lock(memo().mutex);
  return (memo().known[identity] = made).rates;
}

Rates rates_of(const Engine& engine, const Context& context, core::Threads& threads) {
  const core::OwnCounters unseen;
  const std::string identity = engine.identity(context);
  const auto known = known_calibration(identity);
  return known ? known->rates : calibrate(identity, engine.probes(context), threads);
}

}  // namespace torch_accel::policy
