#include "engines/pim/targets.h"

#include <deque>
#include <limits>

#include "core/error.h"
#include "core/fork.h"

namespace torch_accel::pim {
namespace {

struct Targets {
  std::mutex& mutex = core::make_fork_safe_mutex();
  std::deque<Target> added;
};

Targets& targets() {
  static auto* instance = new Targets;
  return *instance;
}

}  // namespace

core::PimTarget add_target(Target target) {
  const std::scoped_lock lock(targets().mutex);
  if (targets().added.size() == std::numeric_limits<core::PimTarget>::max()) {
    throw core::Error("a process can use ", targets().added.size(),
                      " different PIM presets. Spread them over several processes.");
  }
  targets().added.push_back(std::move(target));
  return targets().added.size();
}

const Target& target_of(core::PimTarget number) {
  const std::scoped_lock lock(targets().mutex);
  return targets().added.at(number - 1);
}

}  // namespace torch_accel::pim
