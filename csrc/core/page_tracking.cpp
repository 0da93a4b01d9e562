#include "core/page_tracking.h"

#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <fstream>
#include <set>
#include <span>
#include <system_error>
#include <vector>

#include "core/descriptors.h"
#include "core/fork.h"
#include "core/text.h"
#include "core/version.h"

namespace torch_accel::core {
namespace {

// Linux's interface, which the headers of older systems lack.
constexpr int kUserModeOnly = 1;
constexpr uint64_t kProtectsUnpopulated = 1U << 13U;
constexpr uint64_t kResolvesWritesItself = 1U << 15U;
constexpr uint64_t kRegisterForProtection = 1U << 1U;
constexpr uint64_t kScanProtects = 0b11;  // Or fails, where the pages are not registered.
constexpr uint64_t kPageIsWritten = 1U << 1U;
constexpr uint64_t kPageIsFile = 1U << 2U;
constexpr uint64_t kPageIsPresent = 1U << 3U;

struct ScanRequest {
  uint64_t size = sizeof(ScanRequest);
  uint64_t flags = 0;
  uint64_t start = 0, end = 0, walk_end = 0;
  uint64_t regions = 0, region_count = 0, most_pages = 0;
  uint64_t inverted = 0, required = 0, any_of = 0, returned = 0;
};

struct Region {
  uint64_t begin, end, categories;
};

// A scan of this many bytes that are not tracked takes as long as a system call.
constexpr uintptr_t kLargestGap = 1U << 20U;
// Each range may cut a mapping in three, and a process gets only about 65,000.
constexpr size_t kMostRanges = 8192;

uintptr_t page_bytes() { return sysconf(_SC_PAGESIZE); }
uintptr_t start_of_page(uintptr_t address) { return address - address % page_bytes(); }

uffdio_range for_the_kernel(PageRange range) { return {range.begin, range.end - range.begin}; }

std::string failure_of(const char* call) {
  return concat(call, " failed: ", std::generic_category().message(errno));
}

// RDMA and io_uring write to pinned pages behind the page tables. To pin a page counts as a write
// to it, so this is asked again before that page is trusted.
bool has_pinned_pages() {
  std::ifstream status("/proc/self/status");
  std::string word;
  while (status >> word && word != "VmPin:") {
  }
  return !(status >> word) || word != "0";
}

// A disk does the same, while a read from a file that was opened with O_DIRECT is under way.
bool may_be_reading_directly() {
  return has_descriptor([](int file) {
    const int flags = fcntl(file, F_GETFL);
    return flags >= 0 && (flags & O_DIRECT) != 0 && (flags & O_ACCMODE) != O_WRONLY;
  });
}

}  // namespace

class PageTracker {
 public:
  // Never destroyed. A forked child gets its own, since the descriptors stand for the parent.
  static PageTracker& current() {
    static std::atomic<PageTracker*> latest{nullptr};
    PageTracker* found = latest;
    if (found != nullptr && found->is_of_this_process()) return *found;
    auto fresh = std::make_unique<PageTracker>();
    return latest.compare_exchange_strong(found, fresh.get()) ? *fresh.release() : *found;
  }

  PageTracker() : problem_(open_descriptors()) {}
  ~PageTracker() {
    close(faults_);
    close(pagemap_);
  }
  PageTracker(const PageTracker&) = delete;
  PageTracker& operator=(const PageTracker&) = delete;

  [[nodiscard]] const std::string& problem() const { return problem_; }
  [[nodiscard]] bool is_of_this_process() const { return fork_depth_ == fork_depth(); }

  [[nodiscard]] std::optional<size_t> private_bytes(PageRange pages) const {
    size_t bytes = 0;
    const bool has_ended = scan({.inverted = kPageIsFile, .required = kPageIsFile | kPageIsPresent},
                                pages, [&](PageRange found) { bytes += found.end - found.begin; });
    return has_ended ? std::optional(bytes) : std::nullopt;
  }

  bool protect(TrackedPages& pages) {
    const std::scoped_lock lock(mutex_);
    if (!problem_.empty() || (pages.tracker_ != this && tracked_.size() >= kMostRanges)) {
      return false;
    }
    pages.tracker_ = this;
    tracked_.insert(&pages);
    const PageRange range = pages.range_;
    uffdio_register registration{for_the_kernel(pages.registered_), kRegisterForProtection, 0};
    // This erases the traces of writes, so all who share the pages must learn of them now.
    const bool is_protected = ioctl(faults_, UFFDIO_REGISTER, &registration) == 0 &&
                              find_writes(range, kScanProtects, overlapping(range));
    pages.is_written_ = !is_protected || has_pinned_pages() || may_be_reading_directly();
    return !pages.is_written_;
  }

  bool were_written(TrackedPages& pages, int64_t moment) {
    const std::scoped_lock lock(mutex_);
    if (!pages.is_written_ && pages.scanned_at_ < moment) {
      const PageRange range = gather_companions(pages);
      const int64_t now = next_version();
      std::ignore = find_writes(range, 0, companions_);
      for (TrackedPages* each : companions_) each->scanned_at_ = now;
    }
    pages.asked_at_ = moment;
    return pages.is_written_;
  }

  void forget(TrackedPages& pages) {
    const std::scoped_lock lock(mutex_);
    tracked_.erase(&pages);
    uffdio_range range = for_the_kernel(pages.registered_);
    // It fails if the memory is gone, which is as good.
    if (overlapping(pages.registered_).empty()) ioctl(faults_, UFFDIO_UNREGISTER, &range);
  }

 private:
  struct ByAddress {
    bool operator()(const TrackedPages* a, const TrackedPages* b) const {
      return std::pair(a->range_.begin, a) < std::pair(b->range_.begin, b);
    }
  };

  std::string open_descriptors() {
    faults_ = static_cast<int>(syscall(SYS_userfaultfd, O_CLOEXEC | kUserModeOnly));
    if (faults_ < 0) return failure_of("userfaultfd");
    uffdio_api handshake{UFFD_API, kResolvesWritesItself | kProtectsUnpopulated, 0};
    if (ioctl(faults_, UFFDIO_API, &handshake) != 0)
      return "this kernel lacks UFFD_FEATURE_WP_ASYNC";
    pagemap_ = open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
    return pagemap_ < 0 ? failure_of("opening /proc/self/pagemap") : "";
  }

  // Calls `found` with each run of pages that the request asks for. False if the scan fails.
  template <typename Found>
  [[nodiscard]] bool scan(ScanRequest request, PageRange range, const Found& found) const {
    std::array<Region, 32> regions{};
    request.regions = reinterpret_cast<uintptr_t>(regions.data());
    request.region_count = regions.size();
    request.returned = request.required;
    request.end = range.end;
    for (request.start = range.begin; request.start < range.end; request.start = request.walk_end) {
      const int count = ioctl(pagemap_, _IOWR('f', 16, ScanRequest), &request);
      if (count < 0 || request.walk_end <= request.start) return false;
      for (const Region& region : std::span(regions).first(count))
        found({region.begin, region.end});
    }
    return true;
  }

  // A page that is not protected counts as written, and so does everything after a failure.
  [[nodiscard]] bool find_writes(PageRange range, uint64_t flags,
                                 std::span<TrackedPages* const> among) const {
    const auto mark = [&](PageRange written) {
      for (TrackedPages* each : among) each->is_written_ |= each->range_.overlaps(written);
    };
    const bool has_ended = scan({.flags = flags, .required = kPageIsWritten}, range, mark);
    if (!has_ended) mark(range);
    return has_ended;
  }

  [[nodiscard]] std::vector<TrackedPages*> overlapping(PageRange range) const {
    std::vector<TrackedPages*> found;
    for (TrackedPages* each : tracked_) {
      if (each->range_.overlaps(range)) found.push_back(each);
    }
    return found;
  }

  // The neighbours that were last asked about together with `pages`, and so will be again.
  PageRange gather_companions(TrackedPages& pages) {
    PageRange all = pages.range_;
    companions_.assign(1, &pages);
    const auto gather = [&](auto next, const auto& end) {
      for (; next != end; ++next) {
        const PageRange range = (*next)->range_;
        if (!all.overlaps({range.begin - kLargestGap, range.end + kLargestGap})) break;
        if ((*next)->asked_at_ != pages.asked_at_ || (*next)->is_written_) continue;
        companions_.push_back(*next);
        all = {std::min(all.begin, range.begin), std::max(all.end, range.end)};
      }
    };
    const auto own = tracked_.find(&pages);
    gather(std::next(own), tracked_.end());
    gather(std::make_reverse_iterator(own), tracked_.rend());
    return all;
  }

  int fork_depth_ = fork_depth();
  int faults_ = -1;
  int pagemap_ = -1;
  std::string problem_;
  std::mutex mutex_;
  std::set<TrackedPages*, ByAddress> tracked_;
  std::vector<TrackedPages*> companions_;
};

const std::string& page_tracking_problem() { return PageTracker::current().problem(); }

PageRange pages_within(std::span<const std::byte> bytes) {
  const auto first = reinterpret_cast<uintptr_t>(bytes.data());
  const uintptr_t begin = start_of_page(first + page_bytes() - 1);
  return {begin, std::max(begin, start_of_page(first + bytes.size()))};
}

std::optional<size_t> private_bytes_in(PageRange pages) {
  return PageTracker::current().private_bytes(pages);
}

TrackedPages::TrackedPages(std::span<const std::byte> bytes) : range_(pages_within(bytes)) {
  const auto first = reinterpret_cast<uintptr_t>(bytes.data());
  registered_ = {start_of_page(first), start_of_page(first + bytes.size() - 1) + page_bytes()};
}

TrackedPages::~TrackedPages() {
  if (tracker_ != nullptr && tracker_->is_of_this_process()) tracker_->forget(*this);
}

bool TrackedPages::protect() { return PageTracker::current().protect(*this); }

bool TrackedPages::were_written(int64_t moment) {
  return tracker_ == nullptr || !tracker_->is_of_this_process() ||
         tracker_->were_written(*this, moment);
}

}  // namespace torch_accel::core
