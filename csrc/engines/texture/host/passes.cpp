#include "engines/texture/host/passes.h"

namespace torch_accel::texture::host {
namespace {

class Fuser {
 public:
  Fuser(Program& program, const Machine& machine)
      : program_(program),
        machine_(machine),
        writers_(program.slots.size()),
        readers_(program.slots.size()) {
    passes_.reserve(program.commands.size());
    for (const Command& command : program.commands) {
      Pass& pass = passes_.emplace_back();
      pass.commands[kMain] = &command;
      pass.views[kInput] = command.x;
      pass.views[kOutput] = command.y;
      if (command.epilogue.combination) pass.views[kOperand] = command.epilogue.operand;
      writers_[command.writes()].push_back(&pass);
      for (const SlotId slot : command.reads()) {
        if (slot != kNoSlot) readers_[slot].push_back(&pass);
      }
    }
  }

  std::vector<Pass> run() && {
    for (Pass& pass : passes_) {
      if (is_pointwise(&pass)) fuse_gate(pass);
    }
    for (Pass& pass : passes_) {
      const ConvProblem* conv = is_gone(pass) ? nullptr : pass.conv();
      // A projection's pass is done with.
      if (conv == nullptr || pass.tiling.grid.size() > 0) continue;
      if (conv->is_depthwise()) {
        fuse_depthwise(pass);
      } else {
        pass.winograd = winograd_tiling(*conv, machine_);
      }
    }
    std::erase_if(passes_, is_gone);
    return std::move(passes_);
  }

 private:
  static bool is_gone(const Pass& pass) { return pass.commands[kMain] == nullptr; }

  [[nodiscard]] bool is_pointwise(const Pass* pass) const {
    const ConvProblem* conv = pass == nullptr || is_gone(*pass) ? nullptr : pass->conv();
    return conv != nullptr && conv->is_pointwise() && !conv->is_depthwise() &&
           !pass->views[kGate] && is_whole(pass->main().y, program_);
  }

  // The pass that makes all of this view's slot, for one reader that takes all of it as its input.
  [[nodiscard]] Pass* private_source(const Pass& reader) const {
    const View& x = reader.main().x;
    if (!is_whole(x, program_) || writers_[x.slot].size() != 1 || readers_[x.slot].size() != 1)
      return nullptr;
    Pass* writer = writers_[x.slot].front();
    return !is_gone(*writer) && writer->main().y == x ? writer : nullptr;
  }

  // Squeeze-and-excitation scales each channel, which the next conv can do as it stages its input.
  void fuse_gate(Pass& conv) {
    Pass* source = private_source(conv);
    if (source == nullptr || !std::holds_alternative<Elementwise>(source->main().work)) return;
    const Epilogue& epilogue = source->main().epilogue;
    if (!epilogue.combination || epilogue.combination->function != graph::Function::kMultiply ||
        epilogue.activates() || epilogue.terms.any()) {
      return;
    }
    const auto is_gate = [](const View& view) {
      return view.steps[kRow] == Axes{} && view.steps[kColumn] == Axes{};
    };
    View x = source->main().x;
    View gate = epilogue.operand;
    if (is_gate(x)) std::swap(x, gate);
    if (!is_gate(gate) || x.broadcasts_channel) return;
    conv.views[kInput] = x;
    conv.views[kGate] = gate;
    *source = {};
  }

  void fuse_depthwise(Pass& pass) {
    const Command& main = pass.main();
    const ConvProblem& problem = *pass.conv();
    const bool is_whole_result = is_whole(main.y, program_) && writers_[main.y.slot].size() == 1;
    Pass* before = private_source(pass);
    if (!is_pointwise(before) || before->views[kOperand]) before = nullptr;
    Pass* after = is_whole_result && readers_[main.y.slot].size() == 1
                      ? readers_[main.y.slot].front()
                      : nullptr;
    if (!is_pointwise(after) || private_source(*after) != &pass || pass.views[kOperand])
      after = nullptr;

    Neighbours fused{before == nullptr ? 0 : before->conv()->input[kChannel],
                     after == nullptr ? 0 : after->conv()->output[kChannel]};
    if (before != nullptr || after != nullptr) fused = neighbours_to_fuse(problem, fused, machine_);
    pass.tiling = depthwise_tiling(problem, fused, machine_);
    if (before != nullptr && fused.expanded_from > 0) {
      pass.commands[kExpansion] = &before->main();
      pass.views[kInput] = before->views[kInput];
      *before = {};
    }
    if (after != nullptr && fused.projected_to > 0) {
      // In the later place, where the projection's operand exists.
      pass.commands[kProjection] = &after->main();
      pass.views[kOperand] = after->views[kOperand];
      pass.views[kOutput] = after->views[kOutput];
      *after = std::exchange(pass, {});
    } else if (is_whole_result) {
      for (Pass* reader : readers_[main.y.slot]) fuse_mean(pass, *reader);
    }
  }

  // The conv sums each of its tiles, and leaves the pool only those sums to add.
  void fuse_mean(Pass& conv, Pass& pool) {
    if (is_gone(pool) || conv.views[kSums] || pool.main().x != conv.main().y) return;
    Command& command = program_.commands[&pool.main() - program_.commands.data()];
    auto* pooling = std::get_if<arguments::Pooling>(&command.work);
    const Axes& shape = conv.main().y.shape;
    const Axes& result = command.y.shape;
    if (pooling == nullptr || pooling->adaptive == 0 || pooling->take_max != 0 ||
        result[kRow] * result[kColumn] > 1)
      return;
    if (pooling->divisor == 0) pooling->divisor = static_cast<int>(shape[kRow] * shape[kColumn]);
    const Axes& tiles = conv.tiling.grid.counts();
    const Axes sums{shape[kBatch], shape[kChannel], tiles[kRow], tiles[kColumn]};
    program_.slots.push_back({Slot::Kind::kTexels, sums, program_.slots[command.y.slot].value});
    conv.views[kSums] = pool.views[kInput] =
        view_of(static_cast<SlotId>(program_.slots.size() - 1), sums, sums);
  }

  Program& program_;
  const Machine& machine_;
  std::vector<Pass> passes_;
  std::vector<std::vector<Pass*>> writers_;  // By slot, before any fusion.
  std::vector<std::vector<Pass*>> readers_;
};

}  // namespace

std::vector<Pass> passes_of(Program& program, const Machine& machine) {
  return Fuser(program, machine).run();
}

}  // namespace torch_accel::texture::host
