#include "core/disk_cache.h"

#include <unistd.h>

#include <cstdlib>
#include <fstream>
#include <iomanip>
#include <map>

#include "core/hash.h"
#include "core/log.h"
#include "core/settings.h"
#include "core/text.h"

namespace torch_accel::core {
namespace {

namespace fs = std::filesystem;

constexpr uintmax_t kLargestEntryBytes = uintmax_t{1} << 28;

// An entry is this line, the key and the blob. The whole key guards against a collision of file
// names, and the checksum keeps damaged binaries away from drivers, which crash on them.
std::string header(const std::string& key, std::string_view blob) {
  return concat("torch_accel cache 1 ", key.size(), " ", blob.size(), " ",
                hash_bytes(blob.data(), blob.size()), "\n");
}

// An entry or a draft of one, which a killed writer leaves behind. The folder may hold other files.
bool is_ours(const fs::path& path) {
  constexpr size_t kDigits = 16;
  const std::string name = path.filename();
  if (name.find_first_not_of("0123456789abcdef") != kDigits) return false;
  const std::string_view ending = std::string_view(name).substr(kDigits);
  return ending == ".bin" ||
         (ending.starts_with(".bin.") && ending.size() == sizeof(".bin.XXXXXX") - 1);
}

}  // namespace

fs::path DiskCache::path_of(const std::string& key) const {
  return folder_ / concat(std::hex, std::setfill('0'), std::setw(16),
                          hash_bytes(key.data(), key.size()), ".bin");
}

std::optional<std::string> DiskCache::load(const std::string& key) const {
  if (folder_.empty()) return std::nullopt;
  const fs::path path = path_of(key);
  std::error_code error;
  if (!fs::is_regular_file(path, error)) return std::nullopt;
  // The size of what was opened, since a writer may replace the entry at any moment.
  std::ifstream file(path, std::ios::binary | std::ios::ate);
  const auto size = static_cast<uintmax_t>(file.tellg());
  if (!file.seekg(0) || size > kLargestEntryBytes) return std::nullopt;
  std::string entry(size, '\0');
  if (!file.read(entry.data(), static_cast<std::streamsize>(size))) return std::nullopt;

  const size_t line_end = entry.find('\n');
  if (line_end == std::string::npos || size < line_end + 1 + key.size()) return std::nullopt;
  std::string blob = entry.substr(line_end + 1 + key.size());
  if (!entry.starts_with(header(key, blob) + key)) return std::nullopt;
  fs::last_write_time(path, fs::file_time_type::clock::now(), error);
  return blob;
}

void DiskCache::make_room() const {
  std::multimap<fs::file_time_type, std::pair<fs::path, uintmax_t>> by_age;
  uintmax_t total = 0;
  std::error_code error;
  for (fs::directory_iterator file(folder_, error); file != fs::end(file); file.increment(error)) {
    const uintmax_t bytes = file->file_size(error);
    if (error || !is_ours(file->path())) continue;
    by_age.emplace(file->last_write_time(error), std::pair(file->path(), bytes));
    total += bytes;
  }
  for (auto oldest = by_age.begin(); total > budget_bytes_; ++oldest) {
    fs::remove(oldest->second.first, error);
    total -= oldest->second.second;
  }
}

void DiskCache::store(const std::string& key, const std::string& blob) const {
  if (folder_.empty()) return;
  std::error_code error;
  if (fs::create_directories(folder_, error)) fs::permissions(folder_, fs::perms::owner_all, error);

  // Written beside its place and renamed, so that no reader sees half an entry.
  std::string draft = path_of(key).string() + ".XXXXXX";
  if (const int descriptor = mkstemp(draft.data()); descriptor >= 0) {
    close(descriptor);
    std::ofstream file(draft, std::ios::binary);
    file << header(key, blob) << key << blob;
    file.close();
    if (file.good() && std::rename(draft.c_str(), path_of(key).c_str()) == 0) return make_room();
    fs::remove(draft, error);
  }
  warn_once(concat("cannot write to the cache folder ", folder_,
                   ", so every process compiles its kernels again. Set TORCH_ACCEL_CACHE_DIR to "
                   "a writable folder."));
}

fs::path cache_folder() {
  if (std::string chosen = trim(environment("TORCH_ACCEL_CACHE_DIR")); !chosen.empty()) {
    return chosen;
  }
  if (const fs::path xdg = environment("XDG_CACHE_HOME"); xdg.is_absolute()) {
    return xdg / "torch_accel";
  }
  const fs::path home = environment("HOME");
  return home.empty() ? home : home / ".cache" / "torch_accel";
}

}  // namespace torch_accel::core
