#include <filesystem>
#include <fstream>

#include "base/atomic_file.h"
#include "base/text.h"
#include "support.h"

namespace skewline {
namespace {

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
