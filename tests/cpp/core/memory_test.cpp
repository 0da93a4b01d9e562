#include "core/memory.h"

#include <gtest/gtest.h>

#include <algorithm>

#include "core/error.h"
#include "core/memory_pool.h"
#include "support/sandbox.h"

namespace torch_accel::core {
namespace {

struct SeparateMirror final : Mirror {
  explicit SeparateMirror(Memory& memory) : host(memory.address()) {}

  void to_device(int /*stream*/, bool refresh, bool /*writes*/) override {
    if (refresh) device = *host;
    copies += static_cast<int>(refresh);
  }
  void to_host(bool refresh) override {
    if (refresh) *host = device;
    copies += static_cast<int>(refresh);
  }
  void fill_device(std::byte value) override { device = value; }
  [[nodiscard]] bool shares_host_pages() const override { return false; }

  std::byte* host;
  std::byte device{};
  int copies = 0;
};

class OneByte : public ::testing::Test {
 protected:
  OneByte() { host() = std::byte{1}; }

  std::byte& host() { return *memory.address(); }
  SeparateMirror& on_device(Access access) {
    return dynamic_cast<SeparateMirror&>(
        memory.on_device(access, [](Memory& m) { return std::make_unique<SeparateMirror>(m); }));
  }

  Memory memory{1, 0};
};

TEST_F(OneByte, ReadsCopyOnlyOnce) {
  EXPECT_EQ(on_device(Access::kRead).device, std::byte{1});
  memory.on_host(Access::kRead);
  EXPECT_EQ(on_device(Access::kRead).copies, 1);
}

TEST_F(OneByte, EachSideSeesTheOthersWrite) {
  on_device(Access::kWrite).device = std::byte{2};
  memory.on_host(Access::kWrite);
  EXPECT_EQ(host(), std::byte{2});
  host() = std::byte{3};
  EXPECT_EQ(on_device(Access::kRead).device, std::byte{3});
}

TEST_F(OneByte, OverwritingNeedsNoCopy) {
  const SeparateMirror& mirror = on_device(Access::kOverwrite);
  memory.on_host(Access::kOverwrite);
  EXPECT_EQ(mirror.copies, 0);
}

TEST_F(OneByte, SeparateCopiesPoisonTheStaleSide) {
  const testing::ScopedOption separate("copies", "separate");
  const SeparateMirror& mirror = on_device(Access::kWrite);
  EXPECT_EQ(host(), Memory::kPoison);
  memory.on_host(Access::kWrite);
  EXPECT_EQ(host(), std::byte{1});
  EXPECT_EQ(mirror.device, Memory::kPoison);
}

TEST_F(OneByte, OnlyWritesChangeTheVersion) {
  const int64_t first = memory.version();
  memory.on_host(Access::kRead);
  on_device(Access::kRead);
  EXPECT_EQ(memory.version(), first);
  on_device(Access::kWrite);
  const int64_t second = memory.version();
  memory.on_host(Access::kWrite);
  EXPECT_TRUE(first != second && second != memory.version());
}

TEST_F(OneByte, BlankMemoryNeedsNoCopy) {
  on_device(Access::kWrite);
  memory.reuse(1);
  EXPECT_EQ(on_device(Access::kWrite).copies, 1);
  memory.reuse(1);
  memory.on_host(Access::kWrite);
  EXPECT_EQ(on_device(Access::kOverwrite).copies, 1);
}

TEST_F(OneByte, ZerosAppearOnTheSideThatAsksFirst) {
  EXPECT_FALSE(memory.zero_if_blank());
  on_device(Access::kWrite);
  memory.reuse(1);
  EXPECT_TRUE(memory.zero_if_blank());
  EXPECT_EQ(on_device(Access::kRead).device, std::byte{0});
  EXPECT_EQ(host(), std::byte{1});
  memory.reuse(1);
  memory.zero_if_blank();
  memory.on_host(Access::kRead);
  EXPECT_EQ(host(), std::byte{0});
}

TEST(MemoryPool, ReusesABlockForASimilarSizeAsNewContents) {
  MemoryPool pool(0);
  auto first = pool.take(10'000);
  const auto [address, version, cache] =
      std::tuple(first->address(), first->version(), first->pack_cache());
  pool.give_back(std::move(first));
  EXPECT_EQ(Memory::containing(address), nullptr);
  EXPECT_NE(pool.lend(5'000)->address(), address);
  const auto second = pool.lend(9'900);
  EXPECT_EQ(second->address(), address);
  EXPECT_EQ(second->bytes(), 9'900);
  EXPECT_NE(second->version(), version);
  EXPECT_NE(second->pack_cache(), cache);
}

TEST(MemoryPool, GivesUpItsIdleBlocksBeforeItFails) {
  MemoryPool pool(0);
  pool.lend(10'000);
  EXPECT_GE(pool.usage().reserved_bytes.current, 10'000);
  EXPECT_THROW(pool.take(size_t{1} << 60), OutOfMemory);
  EXPECT_EQ(pool.usage().reserved_bytes.current, 0);
  EXPECT_EQ(pool.usage().allocated_bytes.peak, 10'000);
  EXPECT_EQ(pool.usage().failures, 1);
}

TEST(MemoryPool, KeepsOnlyTheHighestAdoptedBlockUntilItIsAsked) {
  constexpr size_t kBytes = 1 << 16;
  static std::array<std::byte, 3 * kBytes> below_the_heap;
  MemoryPool pool(0);
  std::array<std::weak_ptr<int>, 3> owners;
  for (const size_t block : {1, 2, 0}) {
    const auto owner = std::make_shared<int>();
    owners.at(block) = owner;
    auto memory = std::make_unique<Memory>(&below_the_heap.at(block * kBytes), kBytes, 0, owner);
    pool.adopt(*memory);
    pool.give_back(std::move(memory));
  }
  EXPECT_TRUE(owners[0].expired() && owners[1].expired() && !owners[2].expired());
  EXPECT_EQ(pool.usage().allocated_bytes.current, 0);
  EXPECT_EQ(pool.usage().reserved_bytes.current, kBytes);
  pool.release_idle();
  EXPECT_TRUE(owners[2].expired());
  EXPECT_EQ(pool.usage().reserved_bytes.current, 0);
}

TEST(Memory, IsFoundByAnyAddressWithinItWhileItLives) {
  std::array<std::byte, 32> block{};
  {
    const Memory memory(&block[8], 16, 0, nullptr);
    EXPECT_EQ(Memory::containing(&block[7]), nullptr);
    EXPECT_EQ(Memory::containing(&block[8]), &memory);
    EXPECT_EQ(Memory::containing(&block[23]), &memory);
    EXPECT_EQ(Memory::containing(&block[24]), nullptr);
  }
  EXPECT_EQ(Memory::containing(&block[8]), nullptr);
}

}  // namespace
}  // namespace torch_accel::core
