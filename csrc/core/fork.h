#pragma once

#include <mutex>

namespace torch_accel::core {

// How many forks lie between the process that loaded the library and this one.
int fork_depth();

// A mutex for process-wide state, which a forked child always finds unlocked. It is never freed.
// Never take one of these while holding another.
std::mutex& make_fork_safe_mutex();

}  // namespace torch_accel::core
