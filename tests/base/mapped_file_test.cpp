#include "base/mapped_file.h"

#include <gtest/gtest.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <fstream>
#include <future>

#include "base/descriptor.h"
#include "base/fail.h"

namespace skewline {
namespace {

class Overwriting : public testing::Test {
 protected:
  Overwriting() { std::ofstream(path) << content; }
  ~Overwriting() override { std::filesystem::remove(path); }

  void overwrite() const { std::ofstream(path) << "new"; }

  const std::string content = std::string(20'000, 'a') + "end";
  const std::string path = testing::TempDir() + text("skewline-mapped-{}", getpid());
};

TEST_F(Overwriting, LeavesEveryMappingAsItWas) {
  const MappedFile first(path);
  const MappedFile second(path);
  overwrite();
  first.release(first.bytes());
  EXPECT_EQ(first.text(), content);
  EXPECT_EQ(second.text(), content);
  EXPECT_NO_THROW(first.require_intact());
  EXPECT_FALSE(first.is_still_at_path());
}

TEST_F(Overwriting, LeavesTheMappingOfAForkedChildAsItWas) {
  const MappedFile file(path);
  const pid_t child = fork();
  if (child == 0) {
    overwrite();
    _exit(file.text() == content ? 0 : 1);
  }
  int status = 1;
  while (waitpid(child, &status, 0) < 0) continue;
  EXPECT_EQ(status, 0);
  EXPECT_EQ(file.text(), content);
}

TEST_F(Overwriting, WaitsForAHold) {
  const MappedFile file(path);
  std::future<void> writer;
  {
    const MappedFile::Hold hold(file);
    EXPECT_TRUE(hold.is_in_time());
    writer = std::async(std::launch::async, [&] { overwrite(); });
    while (MappedFile::Hold(file).is_in_time()) std::this_thread::yield();
    EXPECT_EQ(std::filesystem::file_size(path), content.size());
  }
  writer.get();
  EXPECT_EQ(std::filesystem::file_size(path), 3);
}

TEST_F(Overwriting, IsAnErrorAndNoCrashWithoutALease) {
  // No lease is taken when descriptors are scarce.
  rlimit usual{};
  getrlimit(RLIMIT_NOFILE, &usual);
  const rlimit scarce{static_cast<rlim_t>(Descriptor(dup(0)).get()) * 2 + 1, usual.rlim_max};
  setrlimit(RLIMIT_NOFILE, &scarce);
  const MappedFile file(path);
  const MappedFile unread(path);
  setrlimit(RLIMIT_NOFILE, &usual);
  EXPECT_NO_THROW(file.require_intact());
  overwrite();
  EXPECT_NE(file.text(), content);
  EXPECT_EQ(file.text().back(), '\0');
  EXPECT_THROW(file.require_intact(), ModelError);
  EXPECT_THROW(unread.require_intact(), ModelError);
}

}  // namespace
}  // namespace skewline
