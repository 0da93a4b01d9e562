#include "texture/kernels.h"

#include "core/arithmetic.h"
#include "core/counters.h"
#include "core/text.h"
#include "opencl/program_cache.h"

namespace torch_accel::texture {
namespace {

constexpr int64_t kIdleScratchBytes = int64_t{256} << 20;

// No relaxed maths: it would lose NaN and Inf.
std::string build_options(const Blocking& blocking, bool images) {
  return core::concat("-cl-std=CL1.2 -w -DIMAGES=", static_cast<int>(images),
                      " -DLANES=", blocking.lanes, " -DSTRIP=", blocking.strip,
                      " -DTILE_PIXELS=", blocking.tile_pixels, " -DTILE_SUMS=", blocking.tile_sums,
                      " -DPATCH_FLOATS=", blocking.patch_floats,
                      " -DRUN_LENGTH=", blocking.run_length);
}

}  // namespace

Kernels::Kernels(opencl::Device& device, const Blocking& blocking, bool images,
                 const core::DiskCache& cache)
    : device_(device),
      blocking_(blocking),
      images_(images),
      program_(opencl::load_program(device, cache, kKernelSource, build_options(blocking, images))),
      pool_(device, kIdleScratchBytes) {
  if (!images) return;
  unused_source_ = device.image(1, 1);
  unused_destination_ = device.image(1, 1);
}

Scope Kernels::scope_for(const graph::Shape& shape) const {
  if (!images_) return Scope::kGlobal;
  return choose_scope(shape, {device_.info().max_image_width, device_.info().max_image_height});
}

Texture Kernels::borrow(const graph::Shape& shape) {
  const Scope scope = scope_for(shape);
  const auto [width, height] = extent_of(shape, scope);
  return {addressing(shape, scope), scope == Scope::kGlobal
                                        ? pool_.buffer(width * height * kTexelBytes)
                                        : pool_.image(width, height)};
}

Launch& Launch::add(const Texture& texture, const opencl::Mem* unused_image) {
  const bool in_image = texture.texels.in_image != 0;
  has_image_ = has_image_ || in_image;
  value(texture.texels).buffer(in_image ? nullptr : texture.mem.get());
  if (kernels_.images_) buffer(in_image ? texture.mem.get() : unused_image);
  return *this;
}

void Launch::enqueue(int64_t items) {
  kernels_.device_.launch(*kernels_.program_, name_, items, arguments_);
  if (has_image_) core::count(core::Counter::kImageLaunches);
}

void Launch::enqueue_runs(const arguments::Texels& texels) {
  enqueue(int64_t{texels.batch} * texels.slices * texels.height *
          core::ceil_div(texels.width, kernels_.blocking_.run_length));
}

}  // namespace torch_accel::texture
