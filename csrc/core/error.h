#pragma once

#include <stdexcept>

#include "core/text.h"

namespace torch_accel::core {

// Reaches Python as a RuntimeError.
class Error : public std::runtime_error {
 public:
  template <typename... Parts>
  explicit Error(const char* first, const Parts&... rest)
      : std::runtime_error(concat(kPrefix, first, rest...)) {}

  // The message without the package's name, for quoting in another.
  [[nodiscard]] std::string problem() const { return what() + kPrefix.size(); }

 private:
  static constexpr std::string_view kPrefix = "torch_accel: ";
};

// Reaches Python as a torch.OutOfMemoryError.
class OutOfMemory : public Error {
 public:
  using Error::Error;
};

}  // namespace torch_accel::core
