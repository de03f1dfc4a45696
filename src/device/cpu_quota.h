#pragma once

#include <filesystem>
#include <optional>

namespace skewline {

/// Tells how many cores' worth of time the control groups of this process allow it, of either version, or
/// nothing if they set no limit. The system's files are looked for under `root`.
std::optional<double> cpu_quota(const std::filesystem::path& root);
/// The same of this system, as it was at most a second ago, since opening one session asks several times.
std::optional<double> cpu_quota();

/// Tells how many threads can work on `cores` cores without being throttled.
int threads_within_quota(size_t cores, std::optional<double> quota = cpu_quota());

}  // namespace skewline
