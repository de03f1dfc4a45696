#pragma once

#include <map>
#include <string>
#include <vector>

#include "planner/mapping.h"

namespace skewline {

/// The figures of a plan, which outlive its graph.
struct PlanSummary {
  struct Stage {
    std::string device;
    int threads = 0;
    /// After fusion.
    int64_t nodes = 0;
    double flops = 0;
    int64_t weight_bytes = 0;
    /// What it takes from earlier stages.
    double input_bytes = 0;
    /// Those, each with its name and type.
    std::vector<std::string> inputs{};
    double seconds = 0;
    /// The most that is alive at once.
    double activation_bytes = 0;
    /// The backend of each part, in order.
    std::vector<std::string> parts{};
    /// The operators that go to ONNX Runtime, and how many of each.
    std::map<std::string, int64_t> fallback{};
  };

  explicit PlanSummary(const Mapping& mapping);

  /// A table.
  std::string to_string() const;

  /// Of the first replica.
  std::vector<Stage> stages;
  size_t replicas;
  std::string reason;
  NamedSizes sizes;
  std::optional<Streaming> streaming;
};

}  // namespace skewline
