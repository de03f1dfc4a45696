#include <filesystem>
#include <fstream>

#include "base/atomic_file.h"
#include "base/text.h"
#include "base/thread_pool.h"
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

TEST(AtomicFile, ReplacesAFileOnlyWhenCommitted) {
  const std::filesystem::path folder =
      std::filesystem::path(testing::TempDir()) / text("skewline-{}", getpid());
  std::filesystem::create_directories(folder);
  const auto contents = [&] { return (std::stringstream() << std::ifstream(folder / "f").rdbuf()).str(); };
  std::ofstream(folder / "f") << "old";
  AtomicFile(folder / "f").write("abandoned");
  EXPECT_EQ(contents(), "old");
  AtomicFile file(folder / "f");
  file.write("new");
  EXPECT_EQ(contents(), "old");
  file.commit();
  EXPECT_EQ(contents(), "new");
  EXPECT_EQ(std::filesystem::remove_all(folder), 2) << "a draft was left behind";
}

TEST(Text, SuggestsOnlyWhatIsClose) {
  EXPECT_EQ(suggest("Input_id", {"mask", "input_ids"}), "; did you mean 'input_ids'?");
  EXPECT_EQ(suggest("image", {"mask", "input_ids"}), "");
}

}  // namespace
}  // namespace skewline
