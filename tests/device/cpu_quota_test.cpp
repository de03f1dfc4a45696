#include "device/cpu_quota.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <fstream>
#include <map>

namespace skewline {
namespace {

namespace fs = std::filesystem;

std::optional<double> quota_among(const std::map<std::string, std::string>& files) {
  const fs::path root = fs::path(testing::TempDir()) / ("skewline-cgroups-" + std::to_string(getpid()));
  for (const auto& [name, content] : files) {
    fs::create_directories((root / name).parent_path());
    std::ofstream(root / name) << content;
  }
  const std::optional<double> quota = cpu_quota(root);
  fs::remove_all(root);
  return quota;
}

const char* const kUnified =
    "22 1 8:1 / / rw - ext4 /dev/sda1 rw\n30 22 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw\n";

TEST(CpuQuota, IsThatOfAContainersOwnGroup) {
  EXPECT_EQ(quota_among({{"proc/self/mountinfo", kUnified},
                         {"proc/self/cgroup", "0::/\n"},
                         {"sys/fs/cgroup/cpu.max", "150000 100000\n"}}),
            1.5);
}

TEST(CpuQuota, IsTheLeastOnTheWayDownToTheGroup) {
  EXPECT_EQ(quota_among({{"proc/self/mountinfo", kUnified},
                         {"proc/self/cgroup", "0::/pods/a:b/task\n"},
                         {"sys/fs/cgroup/pods/cpu.max", "800000 100000\n"},
                         {"sys/fs/cgroup/pods/other/cpu.max", "1000 100000\n"},
                         {"sys/fs/cgroup/pods/a:b/cpu.max", "150000 50000\n"},
                         {"sys/fs/cgroup/pods/a:b/task/cpu.max", "max 100000\n"}}),
            3);
}

TEST(CpuQuota, IsFoundInTheFirstVersionsPartOfAHierarchy) {
  std::map<std::string, std::string> files{
      {"proc/self/mountinfo",
       "40 30 0:31 /docker/1f /sys/fs/cgroup/cpuset ro - cgroup cgroup rw,cpuset\n"
       "41 30 0:32 /docker/1f /sys/fs/cgroup/cpu,cpuacct ro master:9 - cgroup cgroup rw,cpu,cpuacct\n"
       "42 30 0:33 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw\n"},
      {"proc/self/cgroup", "5:cpuset:/elsewhere\n4:cpu,cpuacct:/docker/1f\n0::/\n"},
      {"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "200000\n"},
      {"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n"}};
  EXPECT_EQ(quota_among(files), 2);
  files["sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us"] = "-1\n";
  EXPECT_EQ(quota_among(files), std::nullopt);
  EXPECT_EQ(quota_among({}), std::nullopt);
}

TEST(CpuQuota, AllowsWholeThreadsAndAtLeastOne) {
  EXPECT_EQ(threads_within_quota(64, 2.5), 2);
  EXPECT_EQ(threads_within_quota(64, 0.25), 1);
  EXPECT_EQ(threads_within_quota(4, 16), 4);
  EXPECT_EQ(threads_within_quota(4, std::nullopt), 4);
}

}  // namespace
}  // namespace skewline
