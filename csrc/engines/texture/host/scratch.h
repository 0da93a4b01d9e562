#pragma once

#include <cstddef>
#include <span>

namespace torch_accel::texture::host {

// The memory of one run. Afterwards it is kept for the next run of any program, up to a limit.
class Scratch {
 public:
  // Throws core::OutOfMemory.
  explicit Scratch(size_t bytes);
  ~Scratch();
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

  [[nodiscard]] float* floats() const { return reinterpret_cast<float*>(block_.data()); }

 private:
  std::span<std::byte> block_;
};

// Each pack holds one. What is kept goes back to the system with the last of them.
class ScratchUser {
 public:
  ScratchUser();
  ~ScratchUser();
  ScratchUser(const ScratchUser&) = delete;
  ScratchUser& operator=(const ScratchUser&) = delete;
};

}  // namespace torch_accel::texture::host
