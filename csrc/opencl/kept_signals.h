#pragma once

#include <array>
#include <csignal>

namespace torch_accel::opencl {

// Gives the program its signal handlers back. A runtime's LLVM replaces them as it starts or first
// builds, and would swallow SIGUSR1. The handlers of faults stay with the runtime, whose kernels
// may need them.
class KeptSignalHandlers {
 public:
  KeptSignalHandlers();
  ~KeptSignalHandlers();
  KeptSignalHandlers(const KeptSignalHandlers&) = delete;
  KeptSignalHandlers& operator=(const KeptSignalHandlers&) = delete;

 private:
  static constexpr std::array kSignals{SIGHUP,  SIGINT,  SIGQUIT, SIGUSR1, SIGUSR2,
                                       SIGPIPE, SIGTERM, SIGXCPU, SIGXFSZ};
  std::array<struct sigaction, kSignals.size()> handlers_{};
};

}  // namespace torch_accel::opencl
