#include "device/thread_pool.h"

#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <fstream>
#include <latch>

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

// The sanitizers keep threads and address space of their own, which these tests take away.
#if !defined(__SANITIZE_THREAD__) && !defined(__SANITIZE_ADDRESS__)
bool holds_in_a_forked_child(FunctionRef<bool()> check) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    _exit(check() ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  return status == 0;
}

/// It returns only if every worker takes a task.
bool meet(ThreadPool& pool) {
  std::latch all(pool.size());
  pool.run(pool.size(), [&](int64_t, int) { all.arrive_and_wait(); });
  return true;
}

TEST(ThreadPool, AForkedChildMayUseItOrOnlyDestroyIt) {
  std::optional<ThreadPool> pool(3);
  meet(*pool);
  for (const bool uses : {false, true}) {
    EXPECT_TRUE(holds_in_a_forked_child([&] {
      const bool has_worked = !uses || (meet(*pool) && holds_in_a_forked_child([&] { return meet(*pool); }));
      pool.reset();
      return has_worked;
    }));
  }
  meet(*pool);
}

TEST(ThreadPool, ThrowsAndGivesBackItsThreadsIfOneCannotStart) {
  EXPECT_TRUE(holds_in_a_forked_child([] {
    rlim_t pages = 0;
    std::ifstream("/proc/self/statm") >> pages;
    const rlimit limit{pages * getpagesize() + (rlim_t{100} << 20), RLIM_INFINITY};
    setrlimit(RLIMIT_AS, &limit);
    try {
      const ThreadPool too_many(1000);
    } catch (const Error&) {
      ThreadPool few(3);
      return meet(few);
    }
    return false;
  }));
}
#endif

}  // namespace
}  // namespace skewline
