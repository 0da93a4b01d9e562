#include "engines/texture/expansions.h"

#include <map>
#include <utility>

namespace torch_accel::texture {
namespace {

// In the units of ConvChoice::estimate.
constexpr double kLaunchCost = 40000;

bool is_pointwise(const Command& command, const Program& program) {
  const auto* conv = std::get_if<Conv>(&command.work);
  if (conv == nullptr || conv->expansion || command.epilogue.combination) return false;
  const ConvProblem& problem = conv->problem;
  constexpr graph::Pair kOnes{1, 1};
  return problem.groups == 1 && problem.window.size == kOnes && problem.window.stride == kOnes &&
         problem.window.pad_before == graph::Pair{0, 0} &&
         problem.input[kRow] == problem.output[kRow] &&
         problem.input[kColumn] == problem.output[kColumn] &&
         problem.output == program.slots[command.y.slot].shape && conv->phases == 1;
}

bool is_depthwise_of(const Command& command, const View& wide) {
  const auto* conv = std::get_if<Conv>(&command.work);
  if (conv == nullptr || !conv->problem.is_depthwise() || command.x != wide) return false;
  // The kernel makes every position that a tile's windows span.
  const graph::Window& window = conv->problem.window;
  return (window.size[0] > 1 || window.stride[0] == 1) &&
         (window.size[1] > 1 || window.stride[1] == 1);
}

// Infinite if no staged kernel fits.
double search(const ConvProblem& problem, const ConvSetting& setting) {
  const std::vector<ConvChoice> choices = staged_choices(problem, setting);
  return choices.empty() ? std::numeric_limits<double>::infinity() : choices.front().estimate;
}

}  // namespace

void fuse_expansions(Program& program, const ConvSetting& setting) {
  if (!setting.variant.staged) return;
  std::vector<int> readers(program.slots.size());
  for (const Command& command : program.commands) {
    for (const SlotId slot : command.reads()) {
      if (slot != kNoSlot) ++readers[slot];
    }
  }
  std::map<ConvProblem, double> estimates;
  const auto estimate = [&](const ConvProblem& problem) {
    const auto [entry, is_new] = estimates.try_emplace(problem);
    return is_new ? entry->second = search(problem, setting) : entry->second;
  };
  std::vector<Command> kept;
  for (Command& command : std::exchange(program.commands, {})) {
    if (!kept.empty() && is_pointwise(kept.back(), program) && readers[kept.back().y.slot] == 1 &&
        is_depthwise_of(command, kept.back().y)) {
      Conv& conv = std::get<Conv>(command.work);
      const ConvProblem& pointwise = std::get<Conv>(kept.back().work).problem;
      ConvProblem fused = conv.problem;
      fused.narrow_channels = pointwise.input[kChannel];
      const double apart = estimate(pointwise) + estimate(conv.problem) + kLaunchCost;
      if (estimate(fused) < apart) {
        conv.problem = fused;
        command.x = kept.back().x;
        conv.expansion = std::make_shared<Command>(std::move(kept.back()));
        kept.pop_back();
      }
    }
    kept.push_back(std::move(command));
  }
  program.commands = std::move(kept);
}

}  // namespace torch_accel::texture
