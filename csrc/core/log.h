#pragma once

#include <string>

#include "core/settings.h"

namespace torch_accel::core {

inline bool logs(LogLevel level) { return settings().log >= level; }

// Writes to stderr if the level is on.
void log(LogLevel level, const std::string& message);

// Issues each distinct message once per process.
void warn_once(const std::string& message);

// Where warnings go instead of stderr.
void set_warning_handler(void (*handler)(const std::string&));

}  // namespace torch_accel::core
