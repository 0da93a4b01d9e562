#include "texture/boundary.h"

#include <algorithm>

#include "core/arithmetic.h"
#include "opencl/mirror.h"
#include "opencl/transfer.h"

namespace torch_accel::texture {
namespace {

arguments::Strided strided(int64_t offset, const graph::Shape& shape, const graph::Shape& strides) {
  // The stride of an axis of size 1 can be any number.
  const auto stride = [&](size_t axis) {
    return shape[axis] == 1 ? 0 : static_cast<int>(strides[axis]);
  };
  return {static_cast<int>(offset), stride(0), stride(1), stride(2), stride(3)};
}

int64_t offset_in_memory(const graph::Location& location) {
  return static_cast<float*>(location.address) -
         reinterpret_cast<float*>(location.memory->address());
}

bool is_usable_in_place(const graph::Location& location, const opencl::DeviceInfo& device) {
  return location.memory != nullptr &&
         static_cast<int64_t>(location.memory->bytes()) <= largest_allocation(device);
}

}  // namespace

int64_t largest_allocation(const opencl::DeviceInfo& device) {
  return std::min<int64_t>(device.max_allocation_bytes, kMostElements * sizeof(float));
}

Texture import_value(Kernels& kernels, graph::Frame& frame, const graph::Graph& graph,
                     graph::ValueId id) {
  opencl::Device& device = kernels.device();
  const graph::Shape& shape = graph[id].shape;
  const graph::Location location = frame.locate(id);
  opencl::ScratchPool::Loan copy;
  const opencl::Mem* tensor = nullptr;
  arguments::Strided layout{};
  if (is_usable_in_place(location, device.info())) {
    tensor = &opencl::buffer_of(device, *location.memory, core::Access::kRead);
    layout = strided(offset_in_memory(location), shape, graph[id].strides);
  } else {
    const auto bytes = std::as_bytes(std::span(frame.read_floats(id), core::product(shape)));
    copy = kernels.pool().buffer(std::ssize(bytes));
    opencl::upload(device, *copy, bytes);
    tensor = copy.get();
    layout = strided(0, shape, graph::row_major(shape));
  }
  Texture texture = kernels.borrow(shape);
  Launch(kernels, "to_texels")
      .buffer(tensor)
      .value(layout)
      .destination(texture)
      .enqueue_runs(texture.texels);
  return texture;
}

void export_value(Kernels& kernels, graph::Frame& frame, const graph::Graph& graph,
                  graph::ValueId id, const Texture& texture) {
  opencl::Device& device = kernels.device();
  const graph::Shape& shape = graph[id].shape;
  const graph::Location location = frame.allocate(id);
  const arguments::Strided layout = strided(0, shape, graph[id].strides);
  const auto convert_into = [&](const opencl::Mem& tensor) {
    Launch(kernels, "from_texels")
        .buffer(&tensor)
        .value(layout)
        .source(texture)
        .enqueue_runs(texture.texels);
  };
  if (location.memory != nullptr) {
    convert_into(opencl::buffer_of(device, *location.memory, core::Access::kOverwrite));
    return;
  }
  const auto bytes = std::as_writable_bytes(
      std::span(static_cast<float*>(location.address), core::product(shape)));
  const auto copy = kernels.pool().buffer(std::ssize(bytes));
  convert_into(*copy);
  opencl::download(device, *copy, bytes);
}

}  // namespace torch_accel::texture
