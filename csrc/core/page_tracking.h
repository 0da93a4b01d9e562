#pragma once

// Linux 6.7 can say which pages this process has written, by whatever means. userfaultfd protects
// them, the kernel lifts that at the first write, and /proc/self/pagemap shows where it has.

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>

namespace torch_accel::core {

// Why this process cannot track pages. Empty if it can.
const std::string& page_tracking_problem();

// From `begin` to `end`, both multiples of the page size.
struct PageRange {
  uintptr_t begin = 0;
  uintptr_t end = 0;

  [[nodiscard]] bool overlaps(const PageRange& other) const {
    return begin < other.end && other.begin < end;
  }
};

// The whole pages among these bytes. There may be none.
PageRange pages_within(std::span<const std::byte> bytes);

// How much of them is in memory, and belongs to no file and no shared mapping.
std::optional<size_t> private_bytes_in(PageRange pages);

class PageTracker;

// The whole pages among some bytes. They count as written until they are protected, and again in a
// forked child. Ranges may overlap.
class TrackedPages {
 public:
  explicit TrackedPages(std::span<const std::byte> bytes);
  ~TrackedPages();
  TrackedPages(const TrackedPages&) = delete;
  TrackedPages& operator=(const TrackedPages&) = delete;

  // Forgets all writes so far. False if later ones could go unseen.
  bool protect();

  // Of the writes before `moment`, which is from next_version(). Neighbours that are asked about
  // with one moment share a system call from then on.
  bool were_written(int64_t moment);

 private:
  friend class PageTracker;

  PageRange range_;
  // With the first and last page. Neighbours then stay one mapping, which is quicker to scan.
  PageRange registered_;
  PageTracker* tracker_ = nullptr;  // Its mutex guards the rest.
  bool is_written_ = true;
  int64_t asked_at_ = 0;
  int64_t scanned_at_ = 0;
};

}  // namespace torch_accel::core
