#include "engines/texture/program.h"

#include "core/text.h"

namespace torch_accel::texture {

std::string label_of(const Command& command) {
  using core::concat;
  using core::shape_text;
  const auto* conv = std::get_if<Conv>(&command.work);
  if (conv == nullptr) return concat(command.name, " ", shape_text(command.shape()));
  const auto& [input, output, window, groups] = conv->problem;
  std::string label = concat(command.name, " ", core::join(window.size, "x"));
  const auto add_unless_ones = [&](const char* name, const graph::Pair& pair) {
    if (pair != graph::Pair{1, 1}) label += concat(name, core::join(pair, "x"));
  };
  add_unless_ones(" stride ", window.stride);
  add_unless_ones(" dilation ", window.dilation);
  if (groups > 1) label += concat(" groups ", groups);
  return concat(label, " ", shape_text(input), " -> ", shape_text(output));
}

}  // namespace torch_accel::texture
