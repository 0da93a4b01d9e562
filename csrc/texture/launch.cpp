#include "texture/launch.h"

#include <algorithm>
#include <bit>

#include "core/half.h"
#include "graph/packs.h"
#include "opencl/transfer.h"
#include "texture/lower.h"

namespace torch_accel::texture {
namespace {

using graph::Function;
using opencl::Mem;

const Mem* as_mem(const std::shared_ptr<const void>& pack) {
  return static_cast<const Mem*>(pack.get());
}

std::shared_ptr<const void> resident(opencl::Device& device, std::span<const std::byte> bytes) {
  std::shared_ptr<Mem> buffer = device.buffer(bytes.size(), nullptr);
  opencl::upload(device, *buffer, bytes);
  return buffer;
}

bool needs_all_functions(const Epilogue& epilogue) {
  return epilogue.activation.function != Function::kClamp ||
         (epilogue.combination && epilogue.combination->function != Function::kAdd);
}

// One kernel's arguments, in the order of its parameters. They must outlive `enqueue`.
class Arguments {
 public:
  explicit Arguments(const Kernels& kernels) : kernels_(kernels) { list_.reserve(16); }

  Arguments& source(const arguments::Texels& texels, const Mem* mem) {
    return add(texels, mem, kernels_.unused_source());
  }
  Arguments& destination(const arguments::Texels& texels, const Mem* mem) {
    return add(texels, mem, kernels_.unused_destination());
  }
  Arguments& buffer(const Mem* mem) {
    list_.emplace_back(mem);
    return *this;
  }
  template <typename Plain>
  Arguments& value(const Plain& plain) {
    list_.push_back(opencl::by_value(plain));
    return *this;
  }

  void enqueue(opencl::Program& program, const std::string& kernel, const opencl::Grid& grid) {
    kernels_.device().launch(program, kernel, grid, list_);
    if (has_image_) core::count(core::Counter::kImageLaunches);
  }

 private:
  Arguments& add(const arguments::Texels& texels, const Mem* mem, const Mem* unused_image) {
    const bool in_image = texels.in_image != 0;
    has_image_ = has_image_ || in_image;
    value(texels).buffer(in_image ? nullptr : mem);
    return kernels_.variant().images ? buffer(in_image ? mem : unused_image) : *this;
  }

  const Kernels& kernels_;
  std::vector<opencl::Argument> list_;
  bool has_image_ = false;
};

}  // namespace

Launch::Launch(const PlannedProgram& planned, const Command& command, const ConvChoice& choice)
    : planned_(planned),
      command_(command),
      choice_(choice),
      grid_(grid_of_runs((command.y.slot == kNoSlot ? command.x : command.y).shape,
                         planned.kernels.variant())),
      x_(texels_of(command.x)),
      y_(texels_of(command.y)),
      operand_(texels_of(command.epilogue.operand)) {
  Kernels& kernels = planned.kernels;
  const bool all_functions = needs_all_functions(command.epilogue);
  if (const auto* conv = std::get_if<Conv>(&command.work)) {
    kernel_ = choice.kernel_name();
    program_ = &kernels.conv_program(choice, all_functions);
    grid_ = choice.grid;
    prepare_filter(*conv);
  } else if (const auto* conversion = std::get_if<Conversion>(&command.work)) {
    kernel_ = conversion->to_texels ? "to_texels" : "from_texels";
    program_ = &kernels.light_program("convert.cl");
  } else {
    kernel_ = "elementwise";
    if (std::holds_alternative<arguments::Pooling>(command.work)) kernel_ = "pool";
    if (std::holds_alternative<arguments::Upsampling>(command.work)) kernel_ = "resize";
    program_ = &kernels.light_program(kernel_ + ".cl", all_functions);
  }
  prepare_terms();
}

arguments::Texels Launch::texels_of(const View& view) const {
  const Variant& variant = planned_.kernels.variant();
  if (view.slot == kNoSlot) return addressing(view, view.shape, {}, variant);
  return addressing(view, planned_.program.slots[view.slot].shape,
                    planned_.memory.homes[view.slot].placing, variant);
}

void Launch::prepare_terms() {
  const auto& [terms, combination, operand, activation] = command_.epilogue;
  const int64_t channels = command_.y.shape[kChannel];
  term_key_ = {reinterpret_cast<intptr_t>(&planned_.kernels.device()), channels,
               std::bit_cast<int64_t>(terms.epsilon)};
  for (const graph::ValueId id : terms.values) {
    term_key_.push_back(static_cast<int64_t>(id != graph::kAbsent));
    if (id != graph::kAbsent) term_sources_.push_back(id);
  }
  if (term_sources_.empty() && std::holds_alternative<Conv>(command_.work)) {
    neutral_terms_ = build_terms(nullptr);
  }
  const bool has_terms = !term_sources_.empty() || neutral_terms_;
  const graph::Mapping binary = combination.value_or(graph::Mapping{});
  epilogue_ = {has_terms ? static_cast<int>(term_pitch(channels)) : 0,
               static_cast<int>(combination.has_value()),
               static_cast<int>(binary.function),
               binary.a,
               static_cast<int>(activation.function),
               activation.a,
               activation.b};
}

void Launch::prepare_filter(const Conv& conv) {
  const Variant& variant = planned_.kernels.variant();
  const Axes& shape = planned_.program.slots[conv.filter].shape;
  filter_ = texels_of(view_of(conv.filter, shape, shape));
  const auto [runs, block, inputs, chunk, side] = filter_format(conv.problem, choice_, variant);
  const auto& [first, group, output, input, row, column] = conv.layout;
  const auto scope = static_cast<int64_t>(planned_.memory.homes[conv.filter].placing.scope);
  filter_key_ = {reinterpret_cast<intptr_t>(&planned_.kernels.device()),
                 variant.element_bytes(),
                 scope,
                 runs,
                 block,
                 inputs,
                 chunk,
                 side,
                 conv.problem.groups,
                 first,
                 group,
                 output,
                 input,
                 row,
                 column};
}

std::shared_ptr<const void> Launch::build_filter(graph::Frame& frame) const {
  const Conv& conv = std::get<Conv>(command_.work);
  const Slot& slot = planned_.program.slots[conv.filter];
  const Variant& variant = planned_.kernels.variant();
  const std::vector<float> floats = pack_filter(frame.read_floats(slot.value), conv,
                                                filter_format(conv.problem, choice_, variant));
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

std::shared_ptr<const void> Launch::build_terms(graph::Frame* frame) const {
  const ChannelTerms& terms = command_.epilogue.terms;
  std::array<std::span<const float>, ChannelTerms::kCount> floats;
  for (size_t i = 0; i < floats.size(); ++i) {
    const graph::ValueId id = terms.values[i];
    if (id == graph::kAbsent) continue;
    floats[i] = {frame->read_floats(id), static_cast<size_t>(planned_.graph[id].elements())};
  }
  const std::vector<float> packed = pack_terms(floats, terms.epsilon, command_.y.shape[kChannel]);
  return resident(planned_.kernels.device(), std::as_bytes(std::span(packed)));
}

Launch::Weights Launch::weights(graph::Frame& frame) const {
  Weights weights{nullptr, neutral_terms_};
  if (const auto* conv = std::get_if<Conv>(&command_.work)) {
    const graph::ValueId& id = planned_.program.slots[conv->filter].value;
    weights.filter = current_pack(frame, planned_.graph,
                                  {{&id, 1},
                                   graph::PackKind::kConvFilter,
                                   filter_key_,
                                   [&] { return build_filter(frame); },
                                   conv->phases});
  }
  if (!term_sources_.empty()) {
    weights.terms = current_pack(frame, planned_.graph,
                                 {term_sources_, graph::PackKind::kChannelAffine, term_key_,
                                  [&] { return build_terms(&frame); }});
  }
  return weights;
}

void Launch::enqueue(const Workspace& workspace, const Weights& weights) const {
  Arguments list(planned_.kernels);
  const auto mem = [&](const View& view) { return workspace[view.slot].mem; };
  if (const auto* conversion = std::get_if<Conversion>(&command_.work)) {
    const auto [floats, first] = workspace[conversion->floats];
    const auto stride = [&](Axis axis) { return static_cast<int>(conversion->form.strides[axis]); };
    const arguments::Strided layout{static_cast<int>(first + conversion->form.offset),
                                    stride(kBatch), stride(kChannel), stride(kRow),
                                    stride(kColumn)};
    list.buffer(floats).value(layout);
    (conversion->to_texels ? list.destination(y_, mem(command_.y))
                           : list.source(x_, mem(command_.x)))
        .enqueue(*program_, kernel_, grid_);
    return;
  }

  list.source(x_, mem(command_.x)).destination(y_, mem(command_.y));
  if (const auto* pooling = std::get_if<arguments::Pooling>(&command_.work)) {
    return list.value(*pooling).enqueue(*program_, kernel_, grid_);
  }
  if (const auto* upsampling = std::get_if<arguments::Upsampling>(&command_.work)) {
    return list.value(*upsampling).enqueue(*program_, kernel_, grid_);
  }
  list.value(epilogue_)
      .buffer(as_mem(weights.terms))
      .source(operand_, mem(command_.epilogue.operand));
  const auto* conv = std::get_if<Conv>(&command_.work);
  if (conv == nullptr) return list.enqueue(*program_, kernel_, grid_);

  const ConvProblem& problem = conv->problem;
  const arguments::Convolution convolution{slide_of(problem.window, 0), slide_of(problem.window, 1),
                                           static_cast<int>(problem.groups)};
  list.value(convolution);
  if (reads_filter_as_texels(problem, planned_.kernels.variant())) {
    list.source(filter_, as_mem(weights.filter));
  } else {
    list.buffer(as_mem(weights.filter));
  }
  if (choice_.tile.blocks != 0) list.value(choice_.tile);
  list.enqueue(*program_, kernel_, grid_);
}

}  // namespace torch_accel::texture
