#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "base/tally.h"
#include "planner/mapping.h"

namespace skewline {

/// The figures of a plan, which outlive its graph.
struct PlanSummary {
  /// What goes to ONNX Runtime for one reason.
  struct Cause {
    /// Their places among the stage's parts.
    std::set<size_t> parts{};
    std::map<std::string, int64_t> operators{};
  };

  struct Stage {
    std::string device;
    int threads = 0;
    /// After fusion.
    int64_t nodes = 0;
    Tally flops{};
    int64_t weight_bytes = 0;
    /// What it takes from earlier stages.
    Tally input_bytes{};
    /// Those, each with its name and type.
    std::vector<std::string> inputs{};
    double seconds = 0;
    /// The most that is alive at once.
    double activation_bytes = 0;
    /// The backend of each part, in order.
    std::vector<std::string> parts{};
    /// The operators that go to ONNX Runtime, and how many of each.
    std::map<std::string, int64_t> fallback{};
    /// The same, by their reasons.
    std::map<std::string, Cause> causes{};
  };

  explicit PlanSummary(const Mapping& mapping);

  /// A table.
  std::string to_string() const;

  /// Of the first replica.
  std::vector<Stage> stages;
  size_t replicas;
  std::string reason;
  NamedSizes sizes;
  /// Where sizes are lost, and what helps. Empty if they are not.
  std::string loss;
  std::optional<Streaming> streaming;
};

}  // namespace skewline
