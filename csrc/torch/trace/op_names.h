#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include <string_view>

#include "core/text.h"

namespace torch_accel::trace {

// "add" of "aten::add".
inline std::string_view bare_name(std::string_view name) {
  return name.substr(name.rfind(':') + 1);
}

// The ATen op of a name such as "add.Tensor".
inline c10::OperatorHandle handle_of(std::string_view name) {
  const size_t dot = std::min(name.find('.'), name.size());
  return c10::Dispatcher::singleton().findSchemaOrThrow(
      core::concat("aten::", name.substr(0, dot)).c_str(),
      std::string(name.substr(std::min(dot + 1, name.size()))).c_str());
}

}  // namespace torch_accel::trace
