#include "opencl/mirror.h"

#include "core/aligned.h"
#include "core/error.h"
#include "core/fork.h"
#include "core/settings.h"
#include "opencl/transfer.h"

namespace torch_accel::opencl {
namespace {

class BufferMirror final : public core::Mirror {
 public:
  BufferMirror(Device& device, std::span<std::byte> host)
      : device_(device),
        host_(host),
        shared_(device.info().shares_host_pages &&
                core::settings().copies != core::Copies::kSeparate &&
                reinterpret_cast<uintptr_t>(host.data()) % core::kPageBytes == 0),
        buffer_(device.buffer(host.size(), shared_ ? host.data() : nullptr)) {}

  ~BufferMirror() override {
    if (!mapped_ || forked()) return;
    // The driver must be done with the pages before their owner frees them.
    try {
      device_.unmap(*buffer_, host_.data());
      device_.finish();
    } catch (const core::Error&) {  // NOLINT(bugprone-empty-catch): the device is lost.
    }
  }
  BufferMirror(const BufferMirror&) = delete;
  BufferMirror& operator=(const BufferMirror&) = delete;

  void to_device(bool refresh) override {
    if (!shared_ && refresh) upload(device_, *buffer_, host_);
    if (mapped_) device_.unmap(*buffer_, host_.data());
    mapped_ = false;
  }

  void to_host(bool refresh) override {
    if (!shared_ && refresh) download(device_, *buffer_, host_);
    // A forked child has its own copy of the pages, and no device to share them with.
    if (!shared_ || mapped_ || forked()) return;
    device_.map(*buffer_, host_.size());
    mapped_ = true;
  }

  void fill_device(std::byte value) override {
    if (!forked()) device_.fill(*buffer_, host_.size(), value);
  }

  [[nodiscard]] bool shares_host_pages() const override { return shared_; }
  [[nodiscard]] const Mem& buffer() const { return *buffer_; }

 private:
  [[nodiscard]] bool forked() const { return fork_depth_ != core::fork_depth(); }

  Device& device_;
  std::span<std::byte> host_;
  bool shared_;
  std::unique_ptr<Mem> buffer_;
  bool mapped_ = false;
  int fork_depth_ = core::fork_depth();
};

}  // namespace

const Mem& buffer_of(Device& device, core::Memory& memory, core::Access access) {
  const auto make = [&device](core::Memory& owner) {
    return std::make_unique<BufferMirror>(device, std::span(owner.address(), owner.bytes()));
  };
  return static_cast<BufferMirror&>(memory.on_device(access, make)).buffer();
}

}  // namespace torch_accel::opencl
