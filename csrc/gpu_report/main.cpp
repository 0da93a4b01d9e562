// Checks and times the OpenCL kernels on a machine that has neither Python nor PyTorch.

#include <fcntl.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <iomanip>
#include <iostream>
#include <map>

#include "core/stopwatch.h"
#include "core/text.h"
#include "gpu_report/plan.h"
#include "gpu_report/report.h"
#include "gpu_report/worker.h"
#include "testing/temporary_folder.h"

namespace torch_accel::gpu_report {
namespace {

using Status = Outcome::Status;

enum ExitStatus : uint8_t { kAllPassed = 0, kSomeFailed = 1, kUnusable = 2, kInterrupted = 130 };

// It is on the disk before the next job begins, which may take the machine down.
void save(const std::string& path, const std::string& text, int mode = O_TRUNC) {
  const int file = open(path.c_str(), O_WRONLY | O_CREAT | mode | O_CLOEXEC, 0666);
  const bool is_written = file >= 0 && write(file, text.data(), text.size()) == std::ssize(text);
  const std::string problem = std::strerror(errno);
  if (file >= 0) {
    fsync(file);
    close(file);
  }
  if (!is_written) throw std::runtime_error(core::concat("cannot write '", path, "': ", problem));
}

class Run {
 public:
  Run(const Options& options, std::string command)
      : options_(options), report_{std::move(command), describe_host()} {
    report_.is_tuned = options.tuning_seconds > 0;
    // The user's cache may hold tuned choices, and a borrowed machine should keep nothing.
    setenv("TORCH_ACCEL_CACHE_DIR", folder_.path().c_str(), 1);
    setenv("TORCH_ACCEL_DEVICE", options.device.c_str(), 1);
    // An earlier report stays until there is a new one.
    if (!options.output.empty()) save(options.output, "", O_APPEND);
  }

  ExitStatus to_its_end() {
    const std::array survey{Job{Job::Kind::kSurvey, "survey", "device", describe_device}};
    report_.survey = Worker(survey, folder_.path()).run(0, options_.limit_seconds);
    if (report_.survey.has_passed()) {
      report_.jobs = plan_jobs(options_, abilities_in(report_.survey.findings));
      if (report_.jobs.empty()) {
        throw std::invalid_argument(core::concat("no job's title has '",
                                                 core::join(options_.only, "' and '"),
                                                 "'. Titles are like 'texture, gpu kernels, images "
                                                 "fp16: grouped convs', and --quick has fewer"));
      }
      report_.outcomes.resize(report_.jobs.size());
      std::cerr << "On " << report_.survey.findings[0].text << "\n";
      run_jobs();
    }
    report_.was_interrupted = is_interrupted();
    update(nullptr);
    if (!(std::cout << report_.text() << std::flush)) {
      throw std::runtime_error("cannot print the report");
    }
    if (report_.was_interrupted) return kInterrupted;
    if (report_.survey.status == Status::kError || has_lost_output_) return kUnusable;
    return report_.survey.has_failed() || report_.failures() > 0 ? kSomeFailed : kAllPassed;
  }

 private:
  void run_jobs() {
    // A group is given up after this many crashes, or one hang.
    constexpr int kMostCrashes = 3;
    std::map<std::string, int> crashes;
    Worker worker(report_.jobs, folder_.path());
    for (size_t i = 0; i < report_.jobs.size() && !is_interrupted(); ++i) {
      const Job& job = report_.jobs[i];
      Outcome& outcome = report_.outcomes[i];
      update(&job);
      std::cerr << core::concat("[", i + 1, "/", report_.jobs.size(), "] ", job.title(), " ... ");
      const core::Stopwatch timer;
      if (crashes[job.group] < kMostCrashes) {
        const double tuning = job.kind == Job::Kind::kTiming ? 2 * options_.tuning_seconds : 0;
        outcome = worker.run(i, options_.limit_seconds + tuning);
      }
      if (outcome.status == Status::kCrashed) ++crashes[job.group];
      if (outcome.status == Status::kHung) crashes[job.group] = kMostCrashes;
      std::cerr << core::concat(name_of(outcome.status), " (", std::fixed, std::setprecision(1),
                                timer.seconds(), " s)\n");
    }
  }

  void update(const Job* running) {
    report_.running = running;
    report_.seconds = timer_.seconds();
    if (options_.output.empty() || has_lost_output_) return;
    try {
      save(options_.output, report_.text());
    } catch (const std::runtime_error& error) {
      // The report can still be printed.
      std::cerr << "gpu_report: " << error.what() << "\n";
      has_lost_output_ = true;
    }
  }

  const Options& options_;
  const testing::TemporaryFolder folder_;
  const core::Stopwatch timer_;
  Report report_;
  bool has_lost_output_ = false;
};

ExitStatus run(const std::vector<std::string>& words) {
  const Options options = parse_options(words);
  if (options.wants_help) {
    std::cout << kUsage;
    return kAllPassed;
  }
  // Or a socket could take the number of a closed standard stream.
  for (int file = 0; file >= 0 && file < STDERR_FILENO;) file = open("/dev/null", O_RDONLY);
  catch_interrupts();
  return Run(options, core::trim("gpu_report " + core::join(words, " "))).to_its_end();
}

}  // namespace
}  // namespace torch_accel::gpu_report

int main(int count, char** words) {
  try {
    return torch_accel::gpu_report::run({words + 1, words + count});
  } catch (const std::exception& error) {
    std::cerr << "gpu_report: " << error.what() << "\n";
    return torch_accel::gpu_report::kUnusable;
  }
}
