#include "device/thread_pool.h"

#include "base/fail.h"
#include "support.h"

namespace skewline {
namespace {

TEST(ThreadPool, RunsEveryTaskOnceOnAValidWorker) {
  ThreadPool pool(3);
  for (int count = 0; count < 200; ++count) {
    std::vector<int> runs(count);
    if (count % 7 == 0) pool.park();
    pool.run(count, [&](int64_t task, int worker) { runs[task] += worker >= 0 && worker < 3 ? 1 : 100; });
    EXPECT_EQ(runs, std::vector<int>(count, 1));
  }
}

TEST(ThreadPool, RangesTileTheWholeInMultiplesOfTheGrain) {
  ThreadPool pool(2);
  std::vector<int> runs(1003);
  pool.run_ranges(1003, 16, [&](int64_t begin, int64_t end, int) {
    EXPECT_EQ(begin % 16, 0);
    for (int64_t i = begin; i < end; ++i) ++runs[i];
  });
  EXPECT_EQ(runs, std::vector<int>(1003, 1));
}

TEST(ThreadPool, SurvivesATaskThatThrows) {
  ThreadPool pool(2);
  expect_error([&] { pool.run(50, [](int64_t task, int) { task == 31 ? fail("task {}", task) : void(); }); },
               "task 31");
  std::atomic<int> total = 0;
  pool.run(10, [&](int64_t task, int) { total += static_cast<int>(task); });
  EXPECT_EQ(total, 45);
}

}  // namespace
}  // namespace skewline
