#include "engines/texture/launch.h"

#include "core/counters.h"
#include "engines/texture/lower.h"

namespace torch_accel::texture {
namespace {

using graph::Function;
using opencl::Mem;

const Mem* as_mem(const std::shared_ptr<const void>& pack) {
  return static_cast<const Mem*>(pack.get());
}

bool needs_all_functions(const Epilogue& epilogue) {
  return epilogue.activation.function != Function::kClamp ||
         (epilogue.combination && epilogue.combination->function != Function::kAdd);
}

arguments::Upsampling upsampling_of(const Resizing& resizing) {
  const auto& [params, axes] = resizing;
  const bool is_linear = params.mode == graph::UpsampleParams::Mode::kLinear;
  return {is_linear ? axes : 0, params.steps[0], params.steps[1],
          is_linear && !params.aligns_corners ? 0.5F : 0.0F};
}

// One kernel's arguments, in the order of its parameters. They must outlive `enqueue`.
class Arguments {
 public:
  Arguments(const Kernels& kernels, opencl::Launcher& launcher)
      : kernels_(kernels), launcher_(launcher) {
    list_.reserve(16);
  }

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
    launcher_.launch(program, kernel, grid, list_);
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
  opencl::Launcher& launcher_;
  std::vector<opencl::Argument> list_;
  bool has_image_ = false;
};

}  // namespace

Launch::Launch(const PlannedProgram& planned, const Command& command, const ConvChoice& choice)
    : planned_(planned),
      command_(command),
      choice_(choice),
      grid_(grid_of_runs(command.shape(), planned.kernels.variant())),
      x_(texels_of(command.x)),
      y_(texels_of(command.y)),
      operand_(texels_of(command.epilogue.operand)),
      packs_(planned, command, choice) {
  Kernels& kernels = planned.kernels;
  const bool all_functions = needs_all_functions(command.epilogue);
  if (const auto* conv = std::get_if<Conv>(&command.work)) {
    kernel_ = choice.kernel_name();
    program_ = &kernels.conv_program(choice, all_functions);
    grid_ = choice.grid;
    const Axes& shape = planned.program.slots[conv->filter].shape;
    filter_ = texels_of(view_of(conv->filter, shape, shape));
  } else if (const auto* conversion = std::get_if<Conversion>(&command.work)) {
    kernel_ = conversion->to_texels ? "to_texels" : "from_texels";
    program_ = &kernels.light_program("convert.cl");
  } else {
    kernel_ = "elementwise";
    if (std::holds_alternative<arguments::Pooling>(command.work)) kernel_ = "pool";
    if (std::holds_alternative<Resizing>(command.work)) kernel_ = "resize";
    program_ = &kernels.light_program(kernel_ + ".cl", all_functions);
  }
}

arguments::Texels Launch::texels_of(const View& view) const {
  const Variant& variant = planned_.kernels.variant();
  if (view.slot == kNoSlot) return addressing(view, view.shape, {}, variant);
  return addressing(view, planned_.program.slots[view.slot].shape,
                    planned_.memory.homes[view.slot].placing, variant);
}

void Launch::enqueue(opencl::Launcher& on, const Workspace& workspace,
                     const Packs::Current& weights) const {
  Arguments list(planned_.kernels, on);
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
  if (const auto* resizing = std::get_if<Resizing>(&command_.work)) {
    const arguments::Upsampling upsampling = upsampling_of(*resizing);
    return list.value(upsampling).enqueue(*program_, kernel_, grid_);
  }
  list.value(packs_.epilogue())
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
