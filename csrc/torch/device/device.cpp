// What PyTorch asks of a device apart from kernels: its guard, its hooks and its registration.

#include "torch/device/device.h"

#include <ATen/core/Tensor.h>
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <ATen/native/Resize.h>
#include <c10/core/DeviceGuard.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>

#include "core/settings.h"
#include "opencl/streams.h"
#include "torch/device/allocator.h"
#include "torch/device/autograd_threads.h"
#include "torch/device/device_ops.h"
#include "torch/device/generator.h"

namespace torch_accel::device {
namespace {

using opencl::StreamEvent;

thread_local int current_index = 0;

c10::Stream stream_from(opencl::StreamId id) {
  return c10::Stream(c10::Stream::UNSAFE, runtime::accel_device(id.device), id.index);
}

opencl::StreamId id_of(const c10::Stream& stream) {
  TORCH_CHECK(stream.id() >= 0 && stream.id() < opencl::kStreamCount, "torch_accel: there is no ",
              stream, "; the ids end at ", opencl::kStreamCount - 1,
              ". Make one with torch.accel.Stream().");
  return {checked_device(stream.device_index()), static_cast<int>(stream.id())};
}

class DeviceGuard final : public c10::impl::DeviceGuardImplInterface {
 public:
  [[nodiscard]] c10::DeviceType type() const override { return runtime::kAccel; }
  [[nodiscard]] c10::Device getDevice() const override {
    return runtime::accel_device(current_index);
  }
  void setDevice(c10::Device device) const override { set_current_device(device.index()); }
  void uncheckedSetDevice(c10::Device device) const noexcept override {
    if (device.has_index()) current_index = static_cast<uint8_t>(device.index());
  }
  [[nodiscard]] c10::Device exchangeDevice(c10::Device device) const override {
    const c10::Device before = getDevice();
    setDevice(device);
    return before;
  }
  [[nodiscard]] c10::DeviceIndex deviceCount() const noexcept override {
    return static_cast<c10::DeviceIndex>(autograd_is_counting_devices() ? 0 : device_count());
  }

  [[nodiscard]] c10::Stream getStream(c10::Device device) const override {
    return stream_from(opencl::current_stream(checked_device(device.index())));
  }
  [[nodiscard]] c10::Stream getDefaultStream(c10::Device device) const override {
    return stream_from({checked_device(device.index()), 0});
  }
  // OpenCL 1.2 has no priorities.
  [[nodiscard]] c10::Stream getNewStream(c10::Device device, int /*priority*/) const override {
    return stream_from(opencl::next_stream(checked_device(device.index())));
  }
  [[nodiscard]] c10::Stream getStreamFromGlobalPool(c10::Device device,
                                                    bool /*high_priority*/) const override {
    return getNewStream(device, 0);
  }
  [[nodiscard]] c10::Stream exchangeStream(c10::Stream stream) const override {
    const c10::Stream before = getStream(stream.device());
    opencl::set_current_stream(id_of(stream));
    return before;
  }
  [[nodiscard]] bool queryStream(const c10::Stream& stream) const override {
    return opencl::is_idle(id_of(stream));
  }
  void synchronizeStream(const c10::Stream& stream) const override {
    opencl::synchronize(id_of(stream));
  }
  void synchronizeDevice(c10::DeviceIndex index) const override {
    opencl::synchronize_device(checked_device(index));
  }

  void record(void** event, const c10::Stream& stream, c10::DeviceIndex /*index*/,
              c10::EventFlag flag) const override {
    if (*event == nullptr) *event = new StreamEvent;
    event_at(*event).record(id_of(stream), flag == c10::EventFlag::BACKEND_DEFAULT);
  }
  void destroyEvent(void* event, c10::DeviceIndex /*index*/) const noexcept override {
    delete static_cast<StreamEvent*>(event);
  }
  double elapsedTime(void* start, void* end, c10::DeviceIndex /*index*/) const override {
    return event_at(end).milliseconds_since(event_at(start));
  }
  void block(void* event, const c10::Stream& stream) const override {
    if (event != nullptr) event_at(event).hold_back(id_of(stream));
  }
  bool queryEvent(void* event) const override {
    return event == nullptr || event_at(event).is_reached();
  }
  void synchronizeEvent(void* event) const override {
    if (event != nullptr) event_at(event).wait();
  }

 private:
  static StreamEvent& event_at(void* event) { return *static_cast<StreamEvent*>(event); }
};

class Hooks final : public at::PrivateUse1HooksInterface {
 public:
  [[nodiscard]] bool isBuilt() const override { return true; }
  [[nodiscard]] bool isAvailable() const override { return true; }
  // Autograd asks this before a pass that involves the device.
  [[nodiscard]] bool hasPrimaryContext(c10::DeviceIndex /*index*/) const override {
    start_autograd_threads_if_needed();
    return true;
  }
  [[nodiscard]] c10::DeviceIndex deviceCount() const override {
    return static_cast<c10::DeviceIndex>(device_count());
  }

  [[nodiscard]] const at::Generator& getDefaultGenerator(c10::DeviceIndex index) const override {
    return default_generator(checked_device(index));
  }
  [[nodiscard]] at::Generator getNewGenerator(c10::DeviceIndex index) const override {
    return make_generator(checked_device(index));
  }

  at::Device getDeviceFromPtr(void* data) const override {
    const core::Memory* memory = core::Memory::containing(data);
    return runtime::accel_device(checked_device(memory == nullptr ? -1 : memory->device()));
  }
  bool isPinnedPtr(const void* data) const override {
    const core::Memory* memory = core::Memory::containing(data);
    return memory != nullptr && memory->device() == core::Memory::kHost;
  }
  [[nodiscard]] c10::Allocator* getPinnedMemoryAllocator() const override {
    return pinned_allocator();
  }

  void resizePrivateUse1Bytes(const c10::Storage& storage, size_t bytes) const override {
    const c10::DeviceGuard guard(storage.device());
    runtime::use_on_host(storage, core::Access::kRead);
    at::native::resize_bytes_cpu(storage.unsafeGetStorageImpl(), bytes);
  }
};

}  // namespace

int device_count() { return static_cast<int>(core::device_selectors().size()); }

int checked_device(int index) {
  if (index < 0) return current_index;
  TORCH_CHECK(index < device_count(), "torch_accel: there is no accel:", index,
              "; the device count is ", device_count(),
              ". List more OpenCL devices in TORCH_ACCEL_DEVICE to get more.");
  return index;
}

int current_device() { return current_index; }

void set_current_device(int index) { current_index = checked_device(index); }

bool device_slot_is_taken() {
  return at::isPrivateUse1HooksRegistered() || c10::impl::hasDeviceGuardImpl(runtime::kAccel);
}

void register_device() {
  runtime::accel_is_registered = true;
  defer_autograd_threads();
  c10::SetAllocator(runtime::kAccel, device_allocator());
  const c10::impl::DeviceGuardImplRegistrar guard(runtime::kAccel, new DeviceGuard);
  at::RegisterPrivateUse1HooksInterface(new Hooks);
  default_generator(0);
  register_tensor_ops();
  register_composite_ops();
  register_attention();
  register_host_bound_ops();
  register_autocast();
  register_collectives();
  register_fallback();
}

}  // namespace torch_accel::device
