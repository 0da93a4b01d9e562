#pragma once

#include <cstddef>
#include <optional>
#include <span>

#include "core/mappings.h"

namespace torch_accel::core {

// Hashing this many bytes takes about as long as asking the kernel about them.
constexpr size_t kMostBytesToCompare = size_t{32} << 10U;

// Proves that some bytes on the host have not changed. The kernel tracks their whole pages. Their
// first and last page may hold other data, so the bytes there are compared by their hash.
class WriteWatch {
 public:
  // Starts a proof, after which the caller reads the bytes. False if there is none to be had for
  // now, because the pages cannot be tracked or keep being written. Always give it the same bytes.
  // `is_from_malloc` saves finding out what lies behind them.
  bool start(std::span<const std::byte> bytes, bool is_from_malloc = false);
  // A proof that hashes all of them each time.
  void start_comparing(std::span<const std::byte> bytes);
  void stop() { digest_.reset(); }

  // Whether nothing has changed from the start until `moment`, which is from next_version().
  bool is_clean(int64_t moment);

 private:
  [[nodiscard]] uint64_t hash_untracked() const;

  std::optional<TrackedPages> pages_;
  std::optional<MappedFiles> files_;  // Nothing while the pages are not relied on.
  std::array<std::span<const std::byte>, 2> untracked_;
  std::optional<uint64_t> digest_;  // Of those. Nothing without a proof.

  int64_t clean_looks_ = 0;
  int starts_to_skip_ = 0;
  int next_pause_ = 0;
};

}  // namespace torch_accel::core
