#include "core/fork.h"

#include <gtest/gtest.h>

#include <future>

#include "core/pack_cache.h"
#include "support/sandbox.h"

namespace torch_accel::core {
namespace {

using testing::holds_in_a_child;

class ForkedSlot : public ::testing::Test {
 protected:
  ForkedSlot() { slot.state.pack = std::make_shared<int>(1); }

  bool has_pack() {
    const auto lock = slot.locked();
    return slot.state.pack != nullptr;
  }

  PackSlot slot;
};

TEST_F(ForkedSlot, KeepsItsPack) {
  EXPECT_TRUE(holds_in_a_child([&] { return has_pack(); }));
}

TEST_F(ForkedSlot, StartsAfreshIfAnotherThreadWasWritingIt) {
  std::promise<void> has_locked;
  std::promise<void> has_forked;
  const std::jthread writer([&] {
    const auto lock = slot.locked();
    has_locked.set_value();
    has_forked.get_future().wait();
  });
  has_locked.get_future().wait();
  EXPECT_TRUE(holds_in_a_child([&] { return !has_pack(); }));
  has_forked.set_value();
  EXPECT_TRUE(has_pack());
}

}  // namespace
}  // namespace torch_accel::core
