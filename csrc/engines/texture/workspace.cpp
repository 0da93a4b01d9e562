#include "engines/texture/workspace.h"

#include "opencl/mirror.h"
#include "opencl/transfer.h"

namespace torch_accel::texture {

void Workspace::open(graph::Frame& frame, const graph::Graph& graph, const Program& program,
                     const MemoryPlan& plan) {
  opencl::ScratchPool& pool = kernels_.pool();
  for (const auto& [bytes, image] : plan.stores) {
    loans_.push_back(image.width == 0 ? pool.buffer(bytes) : pool.image(image));
  }
  addresses_.resize(program.slots.size());
  for (size_t id = 0; id < addresses_.size(); ++id) {
    const Slot& slot = program.slots[id];
    if (slot.is_activation()) {
      const auto& [store, placing, bytes] = plan.homes[id];
      if (store < 0) continue;  // It was fused away.
      addresses_[id] = {loans_[store].get(), placing.offset_bytes / int64_t{sizeof(float)}};
    } else if (slot.kind == Slot::Kind::kOutput) {
      addresses_[id] = open_output(frame, slot);
    } else if (slot.kind != Slot::Kind::kFilter) {
      addresses_[id] = open_input(frame, graph[slot.value], slot);
    }
  }
}

const opencl::Mem* Workspace::upload(std::span<const float> floats) {
  opencl::Mem& buffer = *loans_.emplace_back(kernels_.pool().buffer(floats.size_bytes()));
  opencl::upload(kernels_.device(), buffer, std::as_bytes(floats), opencl::Wait::kNo);
  return &buffer;
}

Workspace::Address Workspace::open_input(graph::Frame& frame, const graph::Value& value,
                                         const Slot& slot) {
  const auto count = static_cast<size_t>(slot.shape[kColumn]);
  if (slot.kind == Slot::Kind::kInputCopy) return {upload({frame.read_floats(slot.value), count})};
  if (value.type != graph::Type::kFloat32) {
    scalars_.push_back(number_at(frame.read(slot.value), value.type));
    return {upload({&scalars_.back(), 1})};
  }
  opencl::Device& device = kernels_.device();
  const graph::Location location = frame.locate(slot.value);
  core::Memory* memory = location.memory;
  if (memory == nullptr ||
      static_cast<int64_t>(memory->bytes()) > largest_allocation(device.info())) {
    return {upload({static_cast<const float*>(location.on_host(core::Access::kRead)), count})};
  }
  return {&opencl::buffer_of(device, *memory, core::Access::kRead),
          static_cast<float*>(location.address) - reinterpret_cast<float*>(memory->address())};
}

Workspace::Address Workspace::open_output(graph::Frame& frame, const Slot& slot) {
  const graph::Location location = frame.allocate(slot.value);
  if (location.memory != nullptr) {
    return {&opencl::buffer_of(kernels_.device(), *location.memory, core::Access::kOverwrite)};
  }
  const auto bytes =
      std::as_writable_bytes(std::span(static_cast<float*>(location.address), slot.shape[kColumn]));
  downloads_.push_back(
      {loans_.emplace_back(kernels_.pool().buffer(std::ssize(bytes))).get(), bytes});
  return {downloads_.back().from};
}

void Workspace::close() {
  for (const auto& [from, to] : downloads_) {
    opencl::download(kernels_.device(), *from, to, opencl::Wait::kNo);
  }
  loans_.clear();
}

}  // namespace torch_accel::texture
