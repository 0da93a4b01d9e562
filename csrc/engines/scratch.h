#pragma once

#include <cstddef>
#include <memory>

namespace torch_accel::engines {

// The memory of one run. Afterwards it is kept for the next run of any program, up to a limit.
class Scratch {
 public:
  // Throws core::OutOfMemory.
  struct Block {
    std::shared_ptr<void> data;
    size_t size = 0;
  };

  explicit Scratch(size_t bytes);
  ~Scratch();
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

  [[nodiscard]] float* floats() const { return static_cast<float*>(block_.data.get()); }

 private:
  Block block_;
};

// Each pack holds one. What is kept goes back to the system with the last of them.
class ScratchUser {
 public:
  ScratchUser();
  ~ScratchUser();
  ScratchUser(const ScratchUser&) = delete;
  ScratchUser& operator=(const ScratchUser&) = delete;
};

}  // namespace torch_accel::engines
