#include "gpu_report/worker.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstring>
#include <fstream>
#include <system_error>
#include <thread>
#include <utility>

#include "core/error.h"
#include "core/stopwatch.h"
#include "testing/compare.h"

namespace torch_accel::gpu_report {
namespace {

using Status = Outcome::Status;

constexpr std::array kInterrupts{SIGINT, SIGTERM, SIGHUP};
volatile std::sig_atomic_t interrupted = 0;

// A message ends at its only zero byte.
std::string encoded(const Outcome& outcome) {
  std::ostringstream out;
  out << std::setprecision(17) << static_cast<int>(outcome.status) << std::quoted(outcome.problem);
  for (const auto& [name, text, numbers] : outcome.findings) {
    out << std::quoted(name) << std::quoted(text) << numbers.size();
    for (const double number : numbers) out << ' ' << number << ' ';
  }
  std::string message = out.str();
  std::erase(message, '\0');
  return message + '\0';
}

Outcome decoded(const std::string& message) {
  std::istringstream in(message);
  Outcome outcome;
  int status = 0;
  in >> status >> std::quoted(outcome.problem);
  outcome.status = static_cast<Status>(status);
  Finding finding;
  for (size_t count = 0; in >> std::quoted(finding.name) >> std::quoted(finding.text) >> count;) {
    finding.numbers.clear();
    // A stream cannot read an infinity.
    for (std::string word; count-- > 0 && in >> word;) finding.numbers.push_back(std::stod(word));
    outcome.findings.push_back(finding);
  }
  return outcome;
}

Outcome outcome_of(const Job& job) {
  try {
    return {.status = Status::kPassed, .findings = job.run()};
  } catch (const testing::Mismatch& mismatch) {
    return {Status::kWrong, mismatch.what()};
  } catch (const core::Error& error) {
    return {Status::kError, error.problem()};
  } catch (const std::exception& error) {
    return {Status::kError, error.what()};
  }
}

std::string end_of(std::optional<int> status) {
  if (!status) return "the process has stopped answering";
  if (WIFEXITED(*status)) return core::concat("the process exited with ", WEXITSTATUS(*status));
  return core::concat("the process died of signal ", WTERMSIG(*status), " (",
                      strsignal(WTERMSIG(*status)), ")");
}

// The end of the file, which is then emptied.
std::string take_text(const std::filesystem::path& path) {
  constexpr std::streamoff kMostBytes = 1 << 14;
  std::ifstream file(path, std::ios::ate);
  file.seekg(std::max<std::streamoff>(file.tellg() - kMostBytes, 0));
  const std::string text{std::istreambuf_iterator<char>(file), {}};
  std::error_code ignored;
  std::filesystem::resize_file(path, 0, ignored);
  return core::trim(text);
}

}  // namespace

void catch_interrupts() {
  for (const int signal : kInterrupts) {
    // Under nohup, the end of the terminal must stay without effect.
    if (std::signal(signal, [](int) { interrupted = 1; }) == SIG_IGN) std::signal(signal, SIG_IGN);
  }
  std::signal(SIGPIPE, SIG_IGN);
}

bool is_interrupted() { return interrupted != 0; }

Outcome Worker::run(size_t index, double limit_seconds) {
  if (child_ < 0) start();
  send(socket_, &index, sizeof(index), MSG_NOSIGNAL);
  Outcome outcome = await(limit_seconds);
  // On some drivers, an error spoils the context for good.
  if (outcome.status != Status::kPassed && outcome.status != Status::kWrong) stop();
  outcome.output = take_text(log_);
  return outcome;
}

void Worker::start() {
  std::array<int, 2> ends{};
  const bool has_ends = socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) == 0;
  child_ = has_ends ? fork() : -1;
  if (child_ < 0) throw std::system_error(errno, std::generic_category(), "cannot start a process");
  close(ends[child_ == 0 ? 0 : 1]);
  if (child_ == 0) serve(ends[1]);
  socket_ = ends[0];
}

void Worker::serve(int socket) const {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  for (const int signal : kInterrupts) std::signal(signal, SIG_IGN);
  const rlimit no_core_file{};
  setrlimit(RLIMIT_CORE, &no_core_file);
  const int log = open(log_.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
  dup2(log, STDOUT_FILENO);
  dup2(log, STDERR_FILENO);
  for (size_t index = 0; recv(socket, &index, sizeof(index), MSG_WAITALL) == sizeof(index);) {
    const std::string message = encoded(outcome_of(jobs_[index]));
    std::fflush(nullptr);
    for (std::string_view rest = message; !rest.empty();) {
      const ssize_t sent = send(socket, rest.data(), rest.size(), MSG_NOSIGNAL);
      if (sent < 0 && errno != EINTR) _exit(1);
      rest.remove_prefix(std::max<ssize_t>(sent, 0));
    }
  }
  _exit(0);
}

Outcome Worker::await(double limit_seconds) {
  constexpr int kPollMilliseconds = 100;
  // Not by the clock, which would go on while both processes are suspended.
  double waited_seconds = 0;
  std::string message;
  while (!message.ends_with('\0')) {
    if (is_interrupted()) return {};
    if (waited_seconds > limit_seconds) {
      return {Status::kHung, core::concat("no result after ", limit_seconds,
                                          " s. If the device is merely slow, raise --limit")};
    }
    waited_seconds += kPollMilliseconds / 1e3;
    pollfd ready{socket_, POLLIN, 0};
    if (poll(&ready, 1, kPollMilliseconds) <= 0) continue;
    std::array<char, 4096> bytes{};
    const ssize_t count = recv(socket_, bytes.data(), bytes.size(), 0);
    if (count <= 0) return {Status::kCrashed, end_of(stop())};
    message.append(bytes.data(), count);
  }
  return decoded(message);
}

std::optional<int> Worker::stop() {
  constexpr double kPatienceSeconds = 5;
  if (child_ < 0) return std::nullopt;
  const pid_t child = std::exchange(child_, -1);
  kill(child, SIGKILL);  // One that is already dying keeps its own status.
  close(socket_);
  int status = 0;
  for (const core::Stopwatch timer; timer.seconds() < kPatienceSeconds;) {
    if (waitpid(child, &status, WNOHANG) == child) return status;
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
  return std::nullopt;
}

}  // namespace torch_accel::gpu_report
