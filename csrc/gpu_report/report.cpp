#include "gpu_report/report.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <iomanip>
#include <map>
#include <set>

#include "core/text.h"
#include "gpu_report/markdown.h"
#include "gpu_report/survey.h"
#include "gpu_report/timing.h"

namespace torch_accel::gpu_report {
namespace {

using core::concat;
using Kind = Job::Kind;
using Status = Outcome::Status;

// A tracker takes about 65,000 characters.
constexpr size_t kMostLinesOfAFailure = 24;
constexpr size_t kMostBytesOfFailures = 16000;
constexpr size_t kMostLinesOfOutput = 20;

struct Entry {
  const Job& job;
  const Outcome& outcome;
};
using Entries = std::vector<Entry>;

// By `key`, in the order of each group's first entry.
template <typename Key>
std::vector<Entries> grouped(const Entries& entries, Key key) {
  std::map<std::string, size_t> positions;
  std::vector<Entries> groups;
  for (const Entry& entry : entries) {
    const auto [position, is_new] = positions.try_emplace(key(entry), groups.size());
    if (is_new) groups.emplace_back();
    groups[position->second].push_back(entry);
  }
  return groups;
}

std::string group_of(const Entry& entry) { return entry.job.group; }

template <typename Predicate>
Entries entries_where(const Report& report, Predicate predicate) {
  Entries entries;
  for (size_t i = 0; i < report.jobs.size(); ++i) {
    const Entry entry{report.jobs[i], report.outcomes[i]};
    if (predicate(entry)) entries.push_back(entry);
  }
  return entries;
}

Entries passed(const Report& report, Kind kind) {
  return entries_where(report, [&](const Entry& each) {
    return each.job.kind == kind && each.outcome.has_passed();
  });
}

std::string fixed(double number, int decimals) {
  return concat(std::fixed, std::setprecision(decimals), number);
}

// With at least three digits.
std::string figure(double number) {
  if (number >= 100) return fixed(number, 0);
  return fixed(number, number >= 10 ? 1 : 2);
}

std::string verdict(const Report& report) {
  if (report.survey.has_failed()) return "No device could be opened.";
  if (!report.survey.has_passed()) return "The run was interrupted before a device was open.";
  const int64_t passes = std::ranges::count(report.outcomes, Status::kPassed, &Outcome::status);
  const int64_t left = std::ssize(report.jobs) - passes - report.failures();
  std::string text = concat("Of ", report.jobs.size(), " jobs, ", passes, " passed");
  text += left == 0 ? concat(" and ", report.failures(), " failed")
                    : concat(", ", report.failures(), " failed and ", left, " did not run");
  text += concat(", in ", fixed(report.seconds, 0), " s.");
  if (report.was_interrupted) text += " The run was interrupted.";
  if (report.running != nullptr) text += " Now running: " + report.running->title() + ".";
  return text;
}

std::string summary(const Report& report) {
  Table rows;
  const Findings& device = report.survey.findings;
  for (size_t i = 0; i < std::min<size_t>(device.size(), 2); ++i) {
    rows.push_back({device[i].name, device[i].text});
  }
  rows.push_back({report.host[0].name, report.host[0].text});
  rows.push_back({"Command", report.command});
  const bool is_cpu = !device.empty() && abilities_in(device).is_cpu;
  return concat("## torch_accel GPU report\n\n", verdict(report),
                is_cpu ? " The device is a CPU, so this says nothing about a GPU.\n" : "\n",
                table(rows, 2));
}

std::string problem_of(const Outcome& outcome) {
  return concat(name_of(outcome.status), ": ", outcome.problem, "\n", outcome.output);
}

// One fault often fails many jobs in the same words.
std::string failures_of(const Report& report) {
  if (report.survey.has_failed()) {
    return heading("Failures") + block(problem_of(report.survey), kMostLinesOfAFailure);
  }
  const Entries failed =
      entries_where(report, [](const Entry& each) { return each.outcome.has_failed(); });
  if (failed.empty()) return "";
  std::string text = heading("Failures");
  for (const Entries& same :
       grouped(failed, [](const Entry& each) { return problem_of(each.outcome); })) {
    if (text.size() > kMostBytesOfFailures) {
      return text + "\nThe other failures are left out. `--only` shows those of one group.\n";
    }
    text += '\n';
    for (const Entries& group : grouped(same, group_of)) {
      std::vector<std::string> names;
      for (const Entry& each : group) names.push_back(each.job.name);
      text += concat("**", group[0].job.group, "**: ", core::join(names, "; "), "  \n");
    }
    text += block(problem_of(same[0].outcome), kMostLinesOfAFailure);
  }
  return text;
}

std::string checks_of(const Report& report) {
  const Entries checks =
      entries_where(report, [](const Entry& each) { return each.job.kind == Kind::kCheck; });
  if (checks.empty()) return "";
  Table rows{{"", "passed", "failed", "not run"}};
  std::map<std::string, std::set<std::string>> kernels;
  for (const Entries& group : grouped(checks, group_of)) {
    int64_t passes = 0;
    int64_t failures = 0;
    for (const auto& [job, outcome] : group) {
      passes += static_cast<int64_t>(outcome.has_passed());
      failures += static_cast<int64_t>(outcome.has_failed());
      for (const Finding& each : outcome.findings) kernels[each.name].insert(each.text);
    }
    rows.push_back({group[0].job.group, concat(passes), concat(failures),
                    concat(std::ssize(group) - passes - failures)});
  }
  Table lists;
  for (const auto& [engine, names] : kernels) lists.push_back({engine, core::join(names, " ")});
  return concat(heading("Checks"), table(rows),
                lists.empty() ? "" : "\nKernels in the checks that passed:\n" + table(lists, 2));
}

// A layer's or a network's milliseconds, and its share of the peak.
class Speeds {
 public:
  explicit Speeds(const Report& report) : peaks_(passed(report, Kind::kPeak)) {}

  [[nodiscard]] std::string section() const {
    if (peaks_.empty()) return "";
    Table rows;
    for (const auto& [name, unit, numbers] : peaks_[0].outcome.findings) {
      rows.push_back({name, concat(figure(numbers[0]), " ", unit)});
    }
    return heading("Measured peak") + table(rows, 2);
  }

  static std::string milliseconds(double seconds) {
    return seconds < 1e-3 ? fixed(1e3 * seconds, 3) : figure(1e3 * seconds);
  }
  static double gigaflops(const Finding& timing) {
    return 2 * timing.numbers[kMultiplyAdds] / timing.numbers[kSeconds] / 1e9;
  }
  [[nodiscard]] std::string share(const Finding& timing) const {
    if (peaks_.empty() || timing.numbers[kMultiplyAdds] == 0) return "";
    return fixed(100 * gigaflops(timing) / peaks_[0].outcome.findings[0].numbers[0], 0) + "%";
  }

 private:
  Entries peaks_;
};

double sum_of_layers(const Findings& findings, Figure figure) {
  double sum = 0;
  for (const Finding& layer : std::span(findings).subspan(1)) sum += layer.numbers[figure];
  return sum;
}

std::string networks_of(const Entries& timings, const Speeds& speeds, bool is_tuned) {
  if (timings.empty()) return "";
  Table rows{{"", "", "ms", "GFLOP/s", "of peak", "error", "launches", "layers ms", "tuned ms"}};
  for (const auto& [job, outcome] : timings) {
    const Finding& whole = outcome.findings[0];
    rows.push_back({whole.name, job.name, Speeds::milliseconds(whole.numbers[kSeconds]),
                    figure(Speeds::gigaflops(whole)), speeds.share(whole),
                    concat(std::scientific, std::setprecision(0), whole.numbers[kError]),
                    fixed(whole.numbers[kLaunches], 0),
                    Speeds::milliseconds(sum_of_layers(outcome.findings, kSeconds)),
                    Speeds::milliseconds(sum_of_layers(outcome.findings, kTunedSeconds))});
  }
  for (auto& row : rows) {
    if (!is_tuned) row.pop_back();
  }
  return concat(
      heading("Networks"), "\nOne image of ", timings[0].outcome.findings[0].text,
      ", with its upload and download. In the sum of the layers, each has its own wait.\n",
      table(rows, 2));
}

// Of one network, with two columns for each format.
std::string layers_of(const Entries& formats, const Speeds& speeds) {
  Table rows{{"ms, and share of the peak", "count"}};
  Table gains{{"Tuned", "", "choice", "gain"}};
  std::map<std::string, size_t> positions;
  for (const auto& [job, outcome] : formats) {
    const size_t column = rows[0].size();
    rows[0].insert(rows[0].end(), {job.name, ""});
    for (const Finding& layer : std::span(outcome.findings).subspan(1)) {
      const auto [position, is_new] = positions.try_emplace(layer.name, rows.size());
      if (is_new) rows.push_back({layer.name, fixed(layer.numbers[kLaunches], 0)});
      std::vector<std::string>& row = rows[position->second];
      row.resize(column);
      row.insert(row.end(), {Speeds::milliseconds(layer.numbers[kSeconds]), speeds.share(layer)});
      const double gain = layer.numbers[kSeconds] / layer.numbers[kTunedSeconds];
      if (gain > 1) {
        gains.push_back(
            {concat("#", position->second), job.name, layer.text, fixed(gain, 2) + "x"});
      }
    }
  }
  for (size_t i = 0; i < rows.size(); ++i)
    rows[i].insert(rows[i].begin(), i == 0 ? "" : concat("#", i));
  return concat(heading(formats[0].outcome.findings[0].name + " by layer"), table(rows, 2),
                gains.size() > 1 ? table(gains, 3) : "");
}

std::string machine_of(const Report& report) {
  Table rows;
  for (const Findings* findings : {&report.host, &report.survey.findings}) {
    const size_t in_the_summary =
        std::min<size_t>(findings == &report.host ? 1 : 2, findings->size());
    for (const Finding& each : std::span(*findings).subspan(in_the_summary)) {
      rows.push_back({each.name, each.text});
    }
  }
  return heading("Machine") + table(rows, 2);
}

std::string output_of(const Report& report) {
  std::set<std::string> seen{""};
  std::string text;
  const auto add = [&](const Outcome& outcome) {
    if (outcome.has_passed() && seen.insert(outcome.output).second) text += outcome.output + "\n";
  };
  add(report.survey);
  std::ranges::for_each(report.outcomes, add);
  return text.empty() ? ""
                      : heading("Messages of jobs that passed") + block(text, kMostLinesOfOutput);
}

}  // namespace

const char* name_of(Status status) {
  constexpr std::array kNames{"not run", "passed", "wrong result", "error", "crash", "hang"};
  return kNames.at(static_cast<size_t>(status));
}

int64_t Report::failures() const { return std::ranges::count_if(outcomes, &Outcome::has_failed); }

std::string Report::text() const {
  const Speeds speeds(*this);
  const Entries timings = passed(*this, Kind::kTiming);
  std::string text =
      concat(summary(*this), failures_of(*this), machine_of(*this), checks_of(*this),
             output_of(*this), speeds.section(), networks_of(timings, speeds, is_tuned));
  for (const Entries& formats : grouped(timings, group_of)) text += layers_of(formats, speeds);
  return text;
}

}  // namespace torch_accel::gpu_report
