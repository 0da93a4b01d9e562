#pragma once

#include <cstdint>
#include <span>
#include <sstream>
#include <string>
#include <string_view>
#include <vector>

namespace torch_accel::core {

template <typename... Parts>
std::string concat(const Parts&... parts) {
  std::ostringstream out;
  (out << ... << parts);
  return out.str();
}

template <typename Range>
std::string join(const Range& items, std::string_view separator = ", ") {
  std::ostringstream out;
  std::string_view before;
  for (const auto& item : items) {
    out << before << item;
    before = separator;
  }
  return out.str();
}

// "[1, 3, 224, 224]"
std::string shape_text(std::span<const int64_t> shape);

// "12.3 ms"
std::string time_text(double seconds);

std::string first_line(std::string_view text);
std::string trim(std::string_view text);
std::string lower(std::string text);

// Splits at commas and trims each part. Empty parts are kept, so callers can reject them.
std::vector<std::string> split_list(std::string_view text);

}  // namespace torch_accel::core
