#include "engines/texture/scope.h"

#include <algorithm>
#include <bit>
#include <ranges>

#include "core/arithmetic.h"
#include "engines/texture/conv_choice.h"

namespace torch_accel::texture {
namespace {

// Puts all slices side by side.
constexpr int kOneBand = 30;

// Neighbouring rows stay neighbours in the first fold, which suits a texture cache. A filter is
// read along one slice of outputs, which the last fold keeps in one row.
constexpr std::array kValueFolds{Scope::kTexture, Scope::kTextureNchw, Scope::kTextureWeight};
constexpr std::array kFilterFolds{Scope::kTextureWeight, Scope::kTextureNchw, Scope::kTexture};

Scope first_fitting_fold(std::span<const Scope> folds, const auto& fits) {
  const auto found = std::ranges::find_if(folds, fits);
  return found == folds.end() ? Scope::kGlobal : *found;
}

// How far a step along each axis of a slot goes. That of kChannel is a slice's.
struct Pitches {
  Axes x{};
  Axes y{};
  int slice_shift = kOneBand;
};

Pitches pitches_of(const Axes& shape, const Placing& placing, bool channels_last) {
  const int64_t slices = slices_of(shape);
  const int64_t height = shape[kRow];
  const int64_t width = shape[kColumn];
  const int shift = placing.slice_shift;
  const int64_t bands = core::ceil_div(slices, int64_t{1} << shift);
  switch (placing.scope) {
    case Scope::kTexture:
      return {{0, width, 0, 1}, {bands * height, height, 1, 0}, shift};
    case Scope::kTextureNchw:
      return {{0, height * width, width, 1}, {bands, 1, 0, 0}, shift};
    case Scope::kTextureWeight:
      return {{0, height * width, width, 1}, {1, 0, 0, 0}};
    case Scope::kGlobal:
      break;
  }
  if (channels_last) return {{height * width * slices, 1, width * slices, slices}};
  return {{slices * height * width, height * width, width, 1}};
}

}  // namespace

std::string_view scope_name(Scope scope) {
  constexpr std::array<std::string_view, 4> kNames{"global", "texture", "texture-nchw",
                                                   "texture-weight"};
  return kNames.at(static_cast<size_t>(scope));
}

Extent extent_of(const Axes& shape, Scope scope, int slice_shift) {
  const int64_t slices = slices_of(shape);
  const int64_t abreast =
      scope == Scope::kTextureWeight ? slices : std::min(slices, int64_t{1} << slice_shift);
  const int64_t bands = shape[kBatch] * core::ceil_div(slices, abreast);
  if (scope == Scope::kTexture) return {abreast * shape[kColumn], bands * shape[kRow]};
  return {abreast * shape[kRow] * shape[kColumn], bands};
}

int slice_shifts(const Axes& shape) {
  return 1 + static_cast<int>(std::bit_width(static_cast<uint64_t>(slices_of(shape) - 1)));
}

int64_t largest_allocation(const opencl::DeviceInfo& device) {
  return std::min<int64_t>(device.max_allocation_bytes, kMostElements * sizeof(float));
}

bool can_make(const opencl::ImageFormat& image, const opencl::DeviceInfo& device) {
  return image.width <= device.max_image_width && image.height <= device.max_image_height &&
         image.bytes() <= largest_allocation(device);
}

std::vector<Scope> plan_scopes(const Program& program, const Variant& variant,
                               const opencl::DeviceInfo& device) {
  std::vector<Scope> scopes(program.slots.size(), Scope::kGlobal);
  if (!variant.images) return scopes;
  const auto fits = [&](const Axes& shape, Scope fold, int slice_shift) {
    const auto [width, height] = extent_of(shape, fold, slice_shift);
    return can_make({width, height, variant.half}, device);
  };
  for (size_t id = 0; id < scopes.size(); ++id) {
    const Slot& slot = program.slots[id];
    if (slot.kind != Slot::Kind::kTexels) continue;
    scopes[id] = first_fitting_fold(kValueFolds, [&](Scope fold) {
      const int shifts = fold == Scope::kTexture ? slice_shifts(slot.shape) : 1;
      return std::ranges::any_of(std::views::iota(0, shifts),
                                 [&](int shift) { return fits(slot.shape, fold, shift); });
    });
  }
  for (const Command& command : program.commands) {
    const auto* conv = std::get_if<Conv>(&command.work);
    if (conv != nullptr && device.traits.prefers_weights_in_images &&
        reads_filter_as_texels(conv->problem, variant)) {
      scopes[conv->filter] = first_fitting_fold(kFilterFolds, [&](Scope fold) {
        return fits(program.slots[conv->filter].shape, fold, 0);
      });
    }
  }
  return scopes;
}

arguments::Texels addressing(const View& view, const Axes& slot_shape, const Placing& placing,
                             const Variant& variant) {
  const Pitches pitches = pitches_of(slot_shape, placing, variant.staged.has_value());
  const auto offset_of = [&](const Axes& step) {
    arguments::Offset offset{};
    for (const Axis axis : {kBatch, kRow, kColumn}) {
      offset.x += static_cast<int>(step[axis] * pitches.x[axis]);
      offset.y += static_cast<int>(step[axis] * pitches.y[axis]);
    }
    return offset;
  };
  Axes shape = view.shape;
  if (view.broadcasts_channel) shape[kChannel] = 1;

  arguments::Texels texels{};
  texels.batch = static_cast<int>(shape[kBatch]);
  texels.channels = static_cast<int>(shape[kChannel]);
  texels.slices = static_cast<int>(slices_of(shape));
  texels.height = static_cast<int>(shape[kRow]);
  texels.width = static_cast<int>(shape[kColumn]);
  texels.origin = offset_of(view.origin);
  texels.per_batch = offset_of(view.steps[kBatch]);
  texels.per_row = offset_of(view.steps[kRow]);
  texels.per_column = offset_of(view.steps[kColumn]);
  texels.per_slice = {static_cast<int>(pitches.x[kChannel]), static_cast<int>(pitches.y[kChannel])};
  texels.slice_shift = pitches.slice_shift;
  texels.first_slice = static_cast<int>(view.origin[kChannel] / kTexelLanes);
  texels.in_image = static_cast<int>(placing.scope != Scope::kGlobal);
  texels.broadcasts_channel = static_cast<int>(view.broadcasts_channel);
  texels.is_constant = static_cast<int>(view.slot == kNoSlot);
  texels.level = view.constant;
  if (placing.scope == Scope::kGlobal) {
    texels.origin.x +=
        static_cast<int>(placing.offset_bytes / variant.element_bytes() / kTexelLanes) +
        texels.first_slice * texels.per_slice.x;
  }
  return texels;
}

}  // namespace torch_accel::texture
