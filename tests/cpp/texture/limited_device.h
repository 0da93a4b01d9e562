#pragma once

#include "opencl/device.h"
#include "texture/scope.h"

namespace torch_accel::testing {

// A real device that reports and enforces a smaller image limit, and whose new buffers hold NaN.
class LimitedDevice final : public opencl::Device {
 public:
  explicit LimitedDevice(opencl::Device& real) : real_(real), info_(real.info()) {}

  void limit_images(texture::Extent limit) {
    info_.max_image_width = std::min(limit.width, real_.info().max_image_width);
    info_.max_image_height = std::min(limit.height, real_.info().max_image_height);
  }

  [[nodiscard]] const opencl::DeviceInfo& info() const override { return info_; }

  std::unique_ptr<opencl::Mem> buffer(size_t bytes, void* host) override {
    auto made = real_.buffer(bytes, host);
    if (host == nullptr) real_.fill(*made, bytes, std::byte{0xff});
    return made;
  }
  std::unique_ptr<opencl::Mem> image(int64_t width, int64_t height) override {
    if (width > info_.max_image_width || height > info_.max_image_height) {
      throw std::logic_error("an image is over the limit");
    }
    return real_.image(width, height);
  }

  void write(opencl::Mem& to, std::span<const std::byte> from) override { real_.write(to, from); }
  void read(const opencl::Mem& from, std::span<std::byte> to) override { real_.read(from, to); }
  void fill(opencl::Mem& to, size_t bytes, std::byte value) override {
    real_.fill(to, bytes, value);
  }
  void map(opencl::Mem& buffer, size_t bytes) override { real_.map(buffer, bytes); }
  void unmap(opencl::Mem& buffer, void* host) override { real_.unmap(buffer, host); }
  std::unique_ptr<opencl::Program> build_source(const std::string& source,
                                                const std::string& options) override {
    return real_.build_source(source, options);
  }
  std::unique_ptr<opencl::Program> build_binary(const std::string& binary,
                                                const std::string& options) override {
    return real_.build_binary(binary, options);
  }
  std::string binary_of(const opencl::Program& program) override {
    return real_.binary_of(program);
  }
  void launch(opencl::Program& program, const std::string& kernel, int64_t items,
              std::span<const opencl::Argument> arguments) override {
    // As on a GPU, which rounds the count up.
    real_.launch(program, kernel, items + 3, arguments);
  }
  void finish() override { real_.finish(); }

 private:
  opencl::Device& real_;
  opencl::DeviceInfo info_;
};

}  // namespace torch_accel::testing
