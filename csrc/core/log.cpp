#include "core/log.h"

#include <atomic>
#include <iostream>
#include <mutex>
#include <set>

#include "core/fork.h"

namespace torch_accel::core {
namespace {

void print_line(const std::string& line) { std::cerr << line + "\n" << std::flush; }

std::atomic<void (*)(const std::string&)> warning_handler{print_line};

}  // namespace

void log(LogLevel level, const std::string& message) {
  if (logs(level)) print_line("torch_accel: " + message);
}

void warn_once(const std::string& message) {
  static std::mutex& mutex = make_fork_safe_mutex();
  static auto* issued = new std::set<std::string>;
  {
    const std::scoped_lock lock(mutex);
    if (!issued->insert(message).second) return;
  }
  warning_handler.load()("torch_accel: " + message);
}

void set_warning_handler(void (*handler)(const std::string&)) { warning_handler = handler; }

}  // namespace torch_accel::core
