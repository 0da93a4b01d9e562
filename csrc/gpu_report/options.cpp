#include "gpu_report/options.h"

#include <cstdlib>
#include <optional>
#include <stdexcept>

#include "core/text.h"

namespace torch_accel::gpu_report {
namespace {

double seconds_of(const std::string& option, const std::string& text, double least) {
  constexpr double kMost = 86400;
  char* end = nullptr;
  const double seconds = std::strtod(text.c_str(), &end);
  if (*end == '\0' && seconds >= least && seconds <= kMost) return seconds;
  throw std::invalid_argument(core::concat(option, " is '", text, "', but must be from ", least,
                                           " to ", kMost, " seconds"));
}

// It becomes TORCH_ACCEL_DEVICE, which allows more.
std::string one_device(const std::string& text) {
  const std::string word = core::lower(core::trim(text));
  if (word != "none" && !word.starts_with('-') && word.find(',') == std::string::npos) return text;
  throw std::invalid_argument("--device is '" + text + "', but must be an index or part of a name");
}

}  // namespace

const char* const kUsage = R"(Usage: gpu_report [OPTION]...
Checks torch_accel's OpenCL kernels on a device, times three networks by layer, and prints a
report in Markdown. Progress goes to standard error.

  --quick          fewer settings, small images and no tuning
  --device DEVICE  an OpenCL device's index, or part of its name (default: the best one)
  --only TEXT      only the jobs whose title has this text; with several, all of them
  --output FILE    also write the report to this file, after every job
  --tune SECONDS   how long each timing tries other blocks and work-groups (default: 10)
  --limit SECONDS  after which a job counts as hung (default: 300)
  --help           print this

Exit status: 0 if all jobs pass, 1 if any fails, 2 for bad usage, without a device or if the
report cannot be written, and 130 if it is interrupted.
)";

Options parse_options(const std::vector<std::string>& words) {
  Options options;
  std::optional<double> tuning_seconds;
  for (auto word = words.begin(); word != words.end(); ++word) {
    const size_t equals = word->find('=');
    const std::string name = word->substr(0, equals);
    const auto value = [&] {
      std::string text;
      if (equals != std::string::npos) {
        text = word->substr(equals + 1);
      } else if (word + 1 != words.end() && !word[1].starts_with("--")) {
        text = *++word;
      }
      if (text.empty()) throw std::invalid_argument(name + " needs a value");
      return text;
    };
    if (*word == "--help" || *word == "-h") {
      options.wants_help = true;
    } else if (*word == "--quick") {
      options.is_quick = true;
    } else if (name == "--device") {
      options.device = one_device(value());
    } else if (name == "--only") {
      options.only.push_back(core::lower(value()));
    } else if (name == "--output") {
      options.output = value();
    } else if (name == "--tune") {
      tuning_seconds = seconds_of(name, value(), 0);
    } else if (name == "--limit") {
      options.limit_seconds = seconds_of(name, value(), 1);
    } else {
      throw std::invalid_argument("there is no option '" + *word + "'; --help lists them");
    }
  }
  options.tuning_seconds = tuning_seconds.value_or(options.is_quick ? 0 : options.tuning_seconds);
  return options;
}

}  // namespace torch_accel::gpu_report
