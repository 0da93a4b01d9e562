#include "opencl/mirror.h"

#include <bitset>
#include <utility>

#include "core/aligned.h"
#include "core/error.h"
#include "core/fork.h"
#include "core/settings.h"
#include "opencl/transfer.h"

namespace torch_accel::opencl {
namespace {

// Orders the commands that use one buffer, on whatever streams: a read follows the last write, and
// a write follows all uses.
class Hazards {
 public:
  explicit Hazards(Device& device) : device_(device) {}

  [[nodiscard]] int writer() const { return writer_; }

  Device& before_read(int stream) {
    if (!users_[stream]) follow(stream, writer_);
    users_.set(stream);
    return device_.stream(stream);
  }

  Device& before_write(int stream) {
    users_.reset(stream);
    for (int user = 0; users_.any(); users_.reset(user++)) {
      if (users_[user]) follow(stream, user);
    }
    users_.set(stream);
    writer_ = stream;
    return device_.stream(stream);
  }

 private:
  void follow(int stream, int other) {
    device_.stream(stream).follow(*device_.stream(other).mark(false));
  }

  Device& device_;
  int writer_ = 0;
  std::bitset<kStreamCount> users_{1};  // The writer, and the streams that have read since.
};

class BufferMirror final : public core::Mirror {
 public:
  BufferMirror(Device& device, const core::Memory& memory)
      : device_(device),
        memory_(memory),
        hazards_(device),
        size_(std::min<size_t>(memory.capacity(), device.info().max_allocation_bytes)),
        shared_(device.info().shares_host_pages && copies_ != core::Copies::kSeparate &&
                reinterpret_cast<uintptr_t>(memory.address()) % core::kPageBytes == 0),
        buffer_(device.buffer(size_, shared_ ? memory.address() : nullptr)) {}

  ~BufferMirror() override {
    if (forked()) return;
    // The driver must be done with the pages before their owner frees them.
    or_else_drain([&] {
      if (upload_) upload_->wait();
      if (!shared_) return;
      Device& queue = hazards_.before_write(hazards_.writer());
      if (mapped_) queue.unmap(*buffer_, memory_.address());
      queue.finish();
    });
  }
  BufferMirror(const BufferMirror&) = delete;
  BufferMirror& operator=(const BufferMirror&) = delete;

  void to_device(int stream, bool refresh, bool writes) override {
    const bool uploads = !shared_ && refresh;
    Device& queue =
        writes || uploads || mapped_ ? hazards_.before_write(stream) : hazards_.before_read(stream);
    if (uploads) {
      upload(queue, *buffer_, host(), Wait::kNo);
      or_else_drain([&] { upload_ = queue.mark(false); });
    }
    if (mapped_) queue.unmap(*buffer_, memory_.address());
    mapped_ = false;
  }

  void to_host(bool refresh) override {
    if (upload_) or_else_drain([&] { std::exchange(upload_, nullptr)->wait(); });
    if (!shared_ && refresh) download(hazards_.before_read(hazards_.writer()), *buffer_, host());
    // A forked child has its own copy of the pages, and no device to share them with.
    if (!shared_ || mapped_ || forked()) return;
    const auto map = [&] {
      hazards_.before_write(hazards_.writer()).map(*buffer_, size_);
      mapped_ = true;
    };
    refresh ? map() : or_else_drain(map);
  }

  void fill_device(std::byte value) override {
    if (!forked()) hazards_.before_write(hazards_.writer()).fill(*buffer_, memory_.bytes(), value);
  }

  [[nodiscard]] bool shares_host_pages() const override { return shared_; }
  [[nodiscard]] bool is_outdated() const override {
    return copies_ != core::settings().copies || forked();
  }
  [[nodiscard]] const Mem& buffer() const { return *buffer_; }

 private:
  // For a step that only keeps the device off bytes which the host has. They must stay in reach
  // when it fails.
  template <typename Step>
  void or_else_drain(const Step& step) {
    try {
      step();
    } catch (const core::Error&) {
      try {
        device_.finish_all_streams();
      } catch (const core::Error&) {  // NOLINT(bugprone-empty-catch): the device is lost.
      }
    }
  }

  [[nodiscard]] bool forked() const { return fork_depth_ != core::fork_depth(); }
  [[nodiscard]] std::span<std::byte> host() const { return {memory_.address(), memory_.bytes()}; }

  Device& device_;
  const core::Memory& memory_;
  Hazards hazards_;
  core::Copies copies_ = core::settings().copies;
  size_t size_;
  bool shared_;
  std::unique_ptr<Mem> buffer_;
  std::shared_ptr<Mark> upload_;  // Until it is reached, the host's bytes must stay.
  bool mapped_ = false;
  int fork_depth_ = core::fork_depth();
};

}  // namespace

const Mem& buffer_of(Device& device, core::Memory& memory, core::Access access, int stream) {
  const auto make = [&device](core::Memory& owner) {
    return std::make_unique<BufferMirror>(device, owner);
  };
  return static_cast<BufferMirror&>(memory.on_device(access, make, stream)).buffer();
}

}  // namespace torch_accel::opencl
