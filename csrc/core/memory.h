#pragma once

#include <atomic>
#include <cstddef>
#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "core/fork.h"
#include "core/pack_cache.h"

namespace torch_accel::core {

enum class Access : uint8_t {
  kRead,
  kWrite,      // May keep some of the old bytes.
  kOverwrite,  // Replaces every byte, so a stale side needs no refresh.
};

// Where the present bytes can be read without a copy.
enum class Side : uint8_t { kHost, kDevice, kBoth };

// The device side of a Memory.
class Mirror {
 public:
  virtual ~Mirror() = default;

  // Hand the bytes to one side. `refresh` says that this side is stale and its bytes are needed.
  virtual void to_device(int stream, bool refresh, bool writes) = 0;
  virtual void to_host(bool refresh) = 0;
  virtual void fill_device(std::byte value) = 0;
  [[nodiscard]] virtual bool shares_host_pages() const = 0;
  // Whether a new one would be made differently.
  [[nodiscard]] virtual bool is_outdated() const { return false; }
};

// The bytes behind an accel storage: a host address, a device copy made on first need, and a
// record of which side is current. Every access goes through `on_host` or `on_device`.
class Memory {
 public:
  using MirrorFactory = std::function<std::unique_ptr<Mirror>(Memory&)>;

  // A float made of this byte is NaN.
  static constexpr std::byte kPoison{0xff};
  // The `device` of pinned host memory.
  static constexpr int kHost = -1;

  // Throws std::bad_alloc.
  Memory(size_t bytes, int device);
  // Takes over host memory that `owner` keeps alive.
  Memory(void* address, size_t bytes, int device, std::shared_ptr<void> owner);
  ~Memory();
  Memory(const Memory&) = delete;
  Memory& operator=(const Memory&) = delete;

  // The live Memory that holds `address`, or null.
  static Memory* containing(const void* address);

  [[nodiscard]] std::byte* address() const { return address_; }
  [[nodiscard]] size_t bytes() const { return bytes_; }
  [[nodiscard]] size_t capacity() const { return capacity_; }
  [[nodiscard]] bool is_adopted() const { return is_adopted_; }
  // Whether other processes have the host's side too. No device may then write it.
  [[nodiscard]] bool is_shared() const { return is_shared_; }
  [[nodiscard]] int device() const { return device_; }
  // Changes with every write that asks first.
  [[nodiscard]] int64_t version() const { return version_.load(std::memory_order_relaxed); }

  [[nodiscard]] Side side();
  // Whether a device has written it, and the host has not looked since. The pages may be shared.
  [[nodiscard]] bool is_held_by_device();
  void on_host(Access access);
  // For commands on that stream of the device.
  Mirror& on_device(Access access, const MirrorFactory& make_mirror, int stream = 0);

  // Someone has the host's address, and may write there without asking. A copy on the device is
  // then checked before each use.
  void expose() { is_exposed_ = true; }
  void share() { is_shared_ = is_exposed_ = true; }
  // After a command is enqueued, if it is exposed: waits for it, and brings back what it wrote.
  void give_back_if_exposed();

  // The command that `on_device` last prepared a write for could not be enqueued, so the host's
  // bytes are as good as before. A lost device would never give them back.
  void cancel_device_write();

  // Threads may write different parts of a storage at once, but then all on one side. So the host
  // holds one of these from before `on_host` until it has written,
  struct EndHostWrite {
    void operator()(Memory* memory) const;
  };
  using HostWrite = std::unique_ptr<Memory, EndHostWrite>;
  [[nodiscard]] HostWrite begin_host_write();
  // and a device these, from before `on_device` until its command is enqueued.
  using Lock = std::unique_lock<ForkProof<std::recursive_mutex>>;
  [[nodiscard]] static std::vector<Lock> begin_device_writes(std::span<Memory* const> all);

  // Makes it `bytes` of blank memory, which needs no copy to either side.
  void reuse(size_t bytes);
  // Blank memory becomes zeros on whichever side is asked for first. False if it is not blank.
  bool zero_if_blank();

  std::shared_ptr<PackCache> pack_cache();

  // It has one owner to begin with. `drop_owner` is true for the last, who disposes of it.
  void add_owner() { ++owners_; }
  bool drop_owner() { return --owners_ == 0; }

 private:
  enum class Contents : uint8_t { kWritten, kBlank, kZeros };

  Memory(const std::shared_ptr<void>& block, size_t bytes, int device);
  [[nodiscard]] bool poisons() const;
  [[nodiscard]] bool is_exposed() const;
  void look_for_raw_writes();

  std::byte* address_;
  std::shared_ptr<void> owner_;  // Outlives the mirror, which may use its pages.
  size_t capacity_;
  std::atomic<size_t> bytes_;
  bool is_adopted_ = true;
  std::atomic<bool> is_exposed_{false};
  std::atomic<bool> is_shared_{false};
  int device_;
  std::atomic<int64_t> version_{next_version()};

  std::atomic<int> owners_{1};
  std::atomic<int> host_writes_{0};
  ForkProof<std::recursive_mutex> mutex_;
  std::unique_ptr<Mirror> mirror_;
  Contents contents_ = Contents::kWritten;
  bool host_current_ = true;
  bool device_current_ = false;
  bool host_was_current_ = false;  // Before the last write on the device.
  std::shared_ptr<PackCache> pack_cache_;
  std::unique_ptr<WriteWatch> watch_;  // Of exposed bytes, since they were copied to the device.
};

}  // namespace torch_accel::core
