#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>

namespace skewline {

/// What `bench --save-costs` measured.
struct MeasuredCosts {
  /// The named sizes of the request.
  std::map<std::string, int64_t> sizes;
  /// By the name of each node's first result.
  std::map<std::string, double> seconds;
};

MeasuredCosts read_costs(const std::filesystem::path& path);
void write_costs(const MeasuredCosts& costs, const std::filesystem::path& path);

}  // namespace skewline
