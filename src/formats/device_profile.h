#pragma once

#include <cmath>
#include <filesystem>
#include <map>
#include <optional>
#include <variant>
#include <vector>

#include "skewline/tensor.h"

namespace skewline {

/// What moving work from the host to a device gains and costs.
struct Offloading {
  double speedup = 10;
  double call_seconds = 100e-6;
  double link_bytes_per_second = 2e9;
};

/// What a device accepts. docs/split.md describes the file.
struct DeviceProfile {
  /// The values that an attribute may have. A number is a list of one.
  struct Choices {
    std::vector<std::variant<std::string, std::vector<double>>> values{};
    /// For each number, where no values are listed.
    double min = -HUGE_VAL;
    double max = HUGE_VAL;
  };

  struct Limits {
    /// Of the operands and results that are not constant. Empty for any.
    std::vector<DType> types{};
    std::optional<int> max_rank{};
    bool needs_static_shapes = false;
    std::vector<size_t> constant_inputs{};
    std::map<std::string, Choices> attributes{};
  };

  std::string name;
  std::string fallback;
  Offloading offloading;
  /// By `operator_key`.
  std::map<std::string, Limits> operators;
  std::vector<std::string> warnings{};
};

DeviceProfile read_device_profile(const std::filesystem::path& path);

/// The same for all spellings of an operator: FULLY_CONNECTED and FullyConnected.
std::string operator_key(std::string_view name);

}  // namespace skewline
