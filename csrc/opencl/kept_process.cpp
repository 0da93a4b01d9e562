#include "opencl/kept_process.h"

#include <dlfcn.h>
#include <link.h>

#include <algorithm>
#include <cstdlib>

#include "core/fork.h"

namespace torch_accel::opencl {
namespace {

// PoCL sets it, and subprocesses such as MPI's would lose hwloc's plug-ins. The environment cannot
// be put back as a whole, since the program may change it while a runtime opens in the background.
constexpr const char* kPluginsPath = "HWLOC_PLUGINS_PATH";

std::set<std::string> loaded_libraries() {
  std::set<std::string> names;
  dl_iterate_phdr(
      [](dl_phdr_info* library, size_t /*bytes*/, void* into) {
        static_cast<std::set<std::string>*>(into)->emplace(library->dlpi_name);
        return 0;
      },
      &names);
  return names;
}

struct RuntimeLibraries {
  std::mutex& mutex = core::make_fork_safe_mutex();
  std::set<std::string> names;
};

RuntimeLibraries& runtime_libraries() {
  static auto* instance = new RuntimeLibraries;
  return *instance;
}

// The program may set a handler itself while kernels are built in the background.
bool is_the_runtimes(const struct sigaction& action) {
  Dl_info symbol;
  if (dladdr(reinterpret_cast<void*>(action.sa_handler), &symbol) == 0) return false;
  const std::string name = symbol.dli_fname;
  const std::scoped_lock lock(runtime_libraries().mutex);
  // A graphics driver may have loaded the same LLVM before.
  return runtime_libraries().names.contains(name) || name.find("/libLLVM") != std::string::npos;
}

}  // namespace

KeptSignalHandlers::KeptSignalHandlers() {
  for (int signal = 1; signal < NSIG; ++signal) sigaction(signal, nullptr, &handlers_[signal]);
}

KeptSignalHandlers::~KeptSignalHandlers() {
  for (int signal = 1; signal < NSIG; ++signal) {
    const struct sigaction& before = handlers_[signal];
    struct sigaction now{};
    sigaction(signal, nullptr, &now);
    // A build on another thread may have been under way at the start, and restored them since.
    if (now.sa_handler != before.sa_handler && is_the_runtimes(now) && !is_the_runtimes(before)) {
      sigaction(signal, &before, nullptr);
    }
  }
}

KeptProcess::KeptProcess() : libraries_(loaded_libraries()) {
  if (const char* path = std::getenv(kPluginsPath)) plugins_path_ = path;
}

KeptProcess::~KeptProcess() {
  plugins_path_ ? setenv(kPluginsPath, plugins_path_->c_str(), 1) : unsetenv(kPluginsPath);
  const std::set<std::string> now = loaded_libraries();
  auto& [mutex, names] = runtime_libraries();
  const std::scoped_lock lock(mutex);
  std::ranges::set_difference(now, libraries_, std::inserter(names, names.end()));
}

}  // namespace torch_accel::opencl
