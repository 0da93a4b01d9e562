#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace torch_accel::core {

// Blobs in a folder that may be deleted, shared or damaged at any time. Nothing here throws for
// that: a bad entry is a miss, and a failed write is dropped.
class DiskCache {
 public:
  // An empty path turns the cache off. Past the budget, the entries that were used longest ago go.
  explicit DiskCache(std::filesystem::path folder, uintmax_t budget_bytes = uintmax_t{1} << 29)
      : folder_(std::move(folder)), budget_bytes_(budget_bytes) {}

  [[nodiscard]] std::optional<std::string> load(const std::string& key) const;
  void store(const std::string& key, const std::string& blob) const;

 private:
  [[nodiscard]] std::filesystem::path path_of(const std::string& key) const;
  void make_room() const;

  std::filesystem::path folder_;
  uintmax_t budget_bytes_;
};

// TORCH_ACCEL_CACHE_DIR, else the user's XDG cache, else empty.
std::filesystem::path cache_folder();

}  // namespace torch_accel::core
