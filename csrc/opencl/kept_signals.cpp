#include "opencl/kept_signals.h"

#include <dlfcn.h>
#include <link.h>

#include <set>
#include <string>

namespace torch_accel::opencl {
namespace {

// As they were at the first call, which comes before a runtime is loaded. The executable is "".
const std::set<std::string>& libraries_of_the_program() {
  static const auto* names = [] {
    auto* all = new std::set<std::string>;
    dl_iterate_phdr(
        [](dl_phdr_info* library, size_t /*bytes*/, void* into) {
          static_cast<std::set<std::string>*>(into)->emplace(library->dlpi_name);
          return 0;
        },
        all);
    return all;
  }();
  return *names;
}

// The program may set a handler itself while kernels are built in the background.
bool is_the_runtimes(const struct sigaction& action) {
  Dl_info symbol;
  link_map* library = nullptr;
  return dladdr1(reinterpret_cast<void*>(action.sa_handler), &symbol,
                 reinterpret_cast<void**>(&library), RTLD_DL_LINKMAP) != 0 &&
         !libraries_of_the_program().contains(library->l_name);
}

}  // namespace

KeptSignalHandlers::KeptSignalHandlers() {
  libraries_of_the_program();
  for (size_t i = 0; i < kSignals.size(); ++i) sigaction(kSignals[i], nullptr, &handlers_[i]);
}

KeptSignalHandlers::~KeptSignalHandlers() {
  for (size_t i = 0; i < kSignals.size(); ++i) {
    struct sigaction now{};
    sigaction(kSignals[i], nullptr, &now);
    // A build on another thread may have been under way at the start, and restored them since.
    if (is_the_runtimes(now) && !is_the_runtimes(handlers_[i])) {
      sigaction(kSignals[i], &handlers_[i], nullptr);
    }
  }
}

}  // namespace torch_accel::opencl
