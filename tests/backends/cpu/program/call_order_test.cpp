#include "backends/cpu/program/call_order.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>

namespace skewline::cpu {
namespace {

TEST(FrugalOrder, FinishesOneBranchBeforeTheNext) {
  // Three branches widen buffer 0, narrow it again, and are joined.
  const std::vector<CallBuffers> by_level{{{0}, {1}}, {{0}, {2}}, {{0}, {3}},      {{1}, {4}},
                                          {{2}, {5}}, {{3}, {6}}, {{6, 5, 4}, {7}}};
  EXPECT_EQ(frugal_order(by_level, std::vector<size_t>{1, 50, 50, 50, 1, 1, 1, 1}),
            (std::vector<size_t>{0, 3, 1, 4, 2, 5, 6}));
  EXPECT_EQ(frugal_order(by_level, std::vector<size_t>{1, 1, 1, 1, 50, 50, 50, 1}),
            (std::vector<size_t>{0, 1, 2, 3, 4, 5, 6}));
}

TEST(FrugalOrder, HasEachCallOnceAndAfterWhatItReads) {
  std::mt19937 random(1);
  int changed = 0;
  for (int trial = 0; trial < 300; ++trial) {
    std::vector<CallBuffers> calls(1 + random() % 12);
    std::vector<size_t> bytes{0};
    for (CallBuffers& call : calls) {
      for (size_t left = random() % 3; left > 0; --left)
        call.reads.push_back(static_cast<int>(random() % bytes.size()));
      for (size_t left = 1 + random() % 2; left > 0; --left) {
        call.writes.push_back(static_cast<int>(bytes.size()));
        bytes.push_back(random() % 100);
      }
    }
    const std::vector<size_t> order = frugal_order(calls, bytes);
    changed += std::ranges::is_sorted(order) ? 0 : 1;
    std::vector<int> writes(bytes.size());
    writes[0] = 1;
    for (const size_t call : order) {
      for (const int buffer : calls[call].reads) EXPECT_EQ(writes[buffer], 1);
      for (const int buffer : calls[call].writes) ++writes[buffer];
    }
    EXPECT_EQ(std::ranges::count(writes, 1), std::ssize(bytes));
  }
  EXPECT_GT(changed, 10);
}

}  // namespace
}  // namespace skewline::cpu
