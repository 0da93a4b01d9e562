#include "engines/texture/packs.h"

#include <algorithm>

#include "core/half.h"
#include "engines/packs.h"
#include "opencl/transfer.h"

namespace torch_accel::texture {
namespace {

using opencl::Mem;

std::shared_ptr<const void> resident(opencl::Device& device, std::span<const std::byte> bytes) {
  std::shared_ptr<Mem> buffer = device.buffer(bytes.size(), nullptr);
  opencl::upload(device, *buffer, bytes);
  return buffer;
}

}  // namespace

Packs::Packs(const PlannedProgram& planned, const Command& command, const ConvChoice& choice)
    : planned_(planned),
      command_(command),
      terms_(command.epilogue.terms, command.y.shape[kChannel], &planned.kernels.device()) {
  if (const auto* conv = std::get_if<Conv>(&command.work)) prepare_filter(*conv, choice);
  prepare_terms();
}

void Packs::prepare_terms() {
  const auto& [terms, combination, operand, activation] = command_.epilogue;
  const int64_t channels = command_.y.shape[kChannel];
  if (terms_.sources.empty() && std::holds_alternative<Conv>(command_.work)) {
    neutral_terms_ = build_terms(nullptr);
  }
  const bool has_terms = !terms_.sources.empty() || neutral_terms_;
  const graph::Mapping binary = combination.value_or(graph::Mapping{});
  epilogue_ = {has_terms ? static_cast<int>(term_pitch(channels)) : 0,
               static_cast<int>(combination.has_value()),
               static_cast<int>(binary.function),
               binary.a,
               static_cast<int>(activation.function),
               activation.a,
               activation.b};
}

void Packs::prepare_filter(const Conv& conv, const ConvChoice& choice) {
  const Variant& variant = planned_.kernels.variant();
  format_ = filter_format(conv.problem, choice, variant);
  const auto [runs, block, inputs, chunk] = format_;
  const auto& [first, group, output, input, row, column] = conv.layout;
  const auto scope = static_cast<int64_t>(planned_.memory.homes[conv.filter].placing.scope);
  filter_key_ = {reinterpret_cast<intptr_t>(&planned_.kernels.device()),
                 variant.element_bytes(),
                 scope,
                 runs,
                 block,
                 inputs,
                 chunk,
                 conv.problem.groups,
                 first,
                 group,
                 output,
                 input,
                 row,
                 column};
}

std::shared_ptr<const void> Packs::build_filter(graph::Frame& frame) const {
  const Conv& conv = std::get<Conv>(command_.work);
  const Slot& slot = planned_.program.slots[conv.filter];
  const Variant& variant = planned_.kernels.variant();
  const std::vector<float> floats = pack_filter(frame.read_floats(slot.value), conv, format_);
  std::vector<uint16_t> halves(variant.half ? floats.size() : 0);
  if (variant.half) std::ranges::transform(floats, halves.begin(), core::to_half);
  const auto bytes =
      variant.half ? std::as_bytes(std::span(halves)) : std::as_bytes(std::span(floats));

  opencl::Device& device = planned_.kernels.device();
  const Scope scope = planned_.memory.homes[conv.filter].placing.scope;
  if (scope == Scope::kGlobal) return resident(device, bytes);
  const auto [width, height] = extent_of(slot.shape, scope);
  core::count(core::Counter::kBytesToDevice, std::ssize(bytes));
  return std::shared_ptr<Mem>(device.image({width, height, variant.half}, bytes.data()));
}

std::shared_ptr<const void> Packs::build_terms(graph::Frame* frame) const {
  const std::vector<float> packed =
      pack_terms(command_.epilogue.terms, command_.y.shape[kChannel], planned_.graph, frame);
  return resident(planned_.kernels.device(), std::as_bytes(std::span(packed)));
}

Packs::Current Packs::current(graph::Frame& frame) const {
  Current weights{nullptr, neutral_terms_};
  if (const auto* conv = std::get_if<Conv>(&command_.work)) {
    const graph::ValueId& id = planned_.program.slots[conv->filter].value;
    weights.filter = engines::current_pack(frame, planned_.graph,
                                           {{&id, 1},
                                            engines::PackKind::kConvFilter,
                                            filter_key_,
                                            [&] { return build_filter(frame); },
                                            conv->phases});
  }
  if (!terms_.sources.empty()) {
    weights.terms = engines::current_pack(frame, planned_.graph,
                                          {terms_.sources, engines::PackKind::kChannelAffine,
                                           terms_.key, [&] { return build_terms(&frame); }});
  }
  return weights;
}

}  // namespace torch_accel::texture
