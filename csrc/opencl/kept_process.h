#pragma once

#include <array>
#include <csignal>
#include <optional>
#include <set>
#include <string>

// A runtime changes the process as it starts. These undo that when they end.

namespace torch_accel::opencl {

// A runtime's LLVM replaces the signal handlers as it starts or first builds, and would swallow
// SIGUSR1 and a sent SIGABRT. PoCL adds one that skips any division by zero, which our kernels
// never need.
class KeptSignalHandlers {
 public:
  KeptSignalHandlers();
  ~KeptSignalHandlers();
  KeptSignalHandlers(const KeptSignalHandlers&) = delete;
  KeptSignalHandlers& operator=(const KeptSignalHandlers&) = delete;

 private:
  std::array<struct sigaction, NSIG> handlers_{};
};

// Around a call that may load a runtime. It keeps the handlers and the environment.
class KeptProcess {
 public:
  KeptProcess();
  ~KeptProcess();
  KeptProcess(const KeptProcess&) = delete;
  KeptProcess& operator=(const KeptProcess&) = delete;

 private:
  KeptSignalHandlers signals_;
  std::set<std::string> libraries_;
  std::optional<std::string> plugins_path_;
};

}  // namespace torch_accel::opencl
