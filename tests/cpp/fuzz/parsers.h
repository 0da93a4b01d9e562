#pragma once

#include <string>

namespace torch_accel::testing {

// Each gives any text to one of our parsers, and throws if that breaks its promise.
void fuzz_settings(const std::string& text);
void fuzz_cache_entry(const std::string& text);
void fuzz_calibration(const std::string& text);

}  // namespace torch_accel::testing
