#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace torch_accel::core {

// Blobs in a folder that may be deleted, shared or damaged at any time. Nothing here throws for
// that: a bad entry is a miss, and a failed write is dropped.
class DiskCache {
 public:
  // An empty path turns the cache off.
  explicit DiskCache(std::filesystem::path folder) : folder_(std::move(folder)) {}

  [[nodiscard]] std::optional<std::string> load(const std::string& key) const;
  void store(const std::string& key, const std::string& blob) const;

 private:
  [[nodiscard]] std::filesystem::path path_of(const std::string& key) const;

  std::filesystem::path folder_;
};

// TORCH_ACCEL_CACHE_DIR, else the user's XDG cache, else empty.
std::filesystem::path cache_folder();

}  // namespace torch_accel::core
