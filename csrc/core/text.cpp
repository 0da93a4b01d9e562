#include "core/text.h"

#include <algorithm>
#include <cctype>
#include <iomanip>

namespace torch_accel::core {

std::string shape_text(std::span<const int64_t> shape) { return "[" + join(shape) + "]"; }

std::string time_text(double seconds) {
  const bool is_short = seconds < 1e-3;
  return concat(std::fixed, std::setprecision(is_short ? 0 : 1), seconds * (is_short ? 1e6 : 1e3),
                is_short ? " us" : " ms");
}

std::string first_line(std::string_view text) {
  return std::string(text.substr(0, text.find('\n')));
}

std::string trim(std::string_view text) {
  constexpr std::string_view kSpaces = " \t\r\n";
  const size_t first = text.find_first_not_of(kSpaces);
  if (first == std::string_view::npos) return "";
  return std::string(text.substr(first, text.find_last_not_of(kSpaces) - first + 1));
}

std::string lower(std::string text) {
  std::ranges::transform(text, text.begin(), [](unsigned char c) { return std::tolower(c); });
  return text;
}

std::vector<std::string> split_list(std::string_view text) {
  std::vector<std::string> parts;
  while (true) {
    const size_t comma = text.find(',');
    parts.push_back(trim(text.substr(0, comma)));
    if (comma == std::string_view::npos) return parts;
    text.remove_prefix(comma + 1);
  }
}

}  // namespace torch_accel::core
