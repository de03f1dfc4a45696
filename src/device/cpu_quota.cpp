#include "device/cpu_quota.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <fstream>

#include "base/text.h"

namespace skewline {
namespace {

namespace fs = std::filesystem;

enum class Version : uint8_t { One, Two };

bool lists_cpu(std::string_view controllers) {
  return std::ranges::count(split_list(controllers, ','), "cpu") > 0;
}

/// Each line of /proc/self/cgroup is "ID:CONTROLLERS:PATH". That of version 2 names no controllers.
std::optional<fs::path> own_group(const fs::path& root, Version version) {
  std::ifstream groups(root / "proc/self/cgroup");
  for (std::string id, controllers, path; std::getline(groups, id, ':') &&
                                          std::getline(groups, controllers, ':') &&
                                          std::getline(groups, path);) {
    if (version == Version::Two ? controllers.empty() : lists_cpu(controllers)) return path;
  }
  return std::nullopt;
}

/// A group without a limit has the quota "max" in version 2, and -1 in version 1.
std::optional<double> quota_in(const fs::path& folder, Version version) {
  double quota = 0;
  double period = 0;
  if (version == Version::Two) {
    std::ifstream(folder / "cpu.max") >> quota >> period;
  } else {
    std::ifstream(folder / "cpu.cfs_quota_us") >> quota;
    std::ifstream(folder / "cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? std::optional(quota / period) : std::nullopt;
}

}  // namespace

std::optional<double> cpu_quota(const fs::path& root) {
  std::optional<double> least;
  std::ifstream mounts(root / "proc/self/mountinfo");
  for (std::string line; std::getline(mounts, line);) {
    if (line.find(" - cgroup") == std::string::npos) continue;
    // A line is "ID PARENT DEVICE TOP MOUNT_POINT OPTIONS... - TYPE SOURCE CONTROLLERS".
    const std::vector<std::string> fields = split_list(line, ' ');
    const Version version = line.find(" - cgroup2 ") == std::string::npos ? Version::One : Version::Two;
    if (fields.size() < 5 || (version == Version::One && !lists_cpu(fields.back()))) continue;
    const std::optional<fs::path> group = own_group(root, version);
    if (!group) continue;
    // A container is often shown only its own part of the hierarchy.
    const fs::path below_top = group->lexically_relative(fields[3]);
    if (below_top.empty() || *below_top.begin() == "..") continue;
    // Every group above the process's own limits it too.
    fs::path folder = root / fs::path(fields[4]).relative_path();
    for (const fs::path& name : "." / below_top) {
      folder /= name;
      if (const auto quota = quota_in(folder, version)) least = std::min(*quota, least.value_or(*quota));
    }
  }
  return least;
}

std::optional<double> cpu_quota() {
  using Clock = std::chrono::steady_clock;
  thread_local std::optional<double> quota;
  thread_local Clock::time_point expiry;
  if (const Clock::time_point now = Clock::now(); now >= expiry) {
    quota = cpu_quota("/");
    expiry = now + std::chrono::seconds(1);
  }
  return quota;
}

// It rounds down, since one throttled worker stalls all the others until the period ends.
int threads_within_quota(size_t cores, std::optional<double> quota) {
  return static_cast<int>(
      std::max(1.0, std::min(static_cast<double>(cores), std::floor(quota.value_or(INFINITY)))));
}

}  // namespace skewline
