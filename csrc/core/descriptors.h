#pragma once

#include <functional>

namespace torch_accel::core {

// Whether any file descriptor of this process passes the test. True if they cannot be listed.
bool has_descriptor(const std::function<bool(int)>& test);

}  // namespace torch_accel::core
