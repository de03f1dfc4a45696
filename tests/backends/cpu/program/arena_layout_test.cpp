#include "backends/cpu/program/arena_layout.h"

#include <gtest/gtest.h>

#include <random>

#include "base/memory.h"

namespace skewline {
namespace {

TEST(ArenaLayout, LiveBuffersNeverOverlapAndHolesAreReused) {
  std::mt19937 random(4);
  cpu::ArenaLayout layout;
  std::vector<std::pair<size_t, size_t>> live;
  for (int step = 0; step < 5000; ++step) {
    if (live.size() == 6) {
      std::swap(live[random() % live.size()], live.back());
      layout.free(live.back().first, live.back().second);
      live.pop_back();
    }
    const size_t bytes = 1 + random() % 1000;
    const size_t offset = layout.allocate(bytes);
    ASSERT_EQ(offset % kCacheLine, 0);
    ASSERT_LE(offset + bytes, layout.size());
    for (const auto& [other, size] : live) ASSERT_TRUE(offset + bytes <= other || other + size <= offset);
    live.emplace_back(offset, bytes);
  }
  EXPECT_LT(layout.size(), 12 * 1024);
}

}  // namespace
}  // namespace skewline
