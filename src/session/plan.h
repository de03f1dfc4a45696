#pragma once

#include <unordered_map>

#include "session/compile.h"

namespace skewline {

/// What the planner is to make the most of.
enum class Goal : uint8_t { Latency, Throughput };

/// Where each node runs.
struct Plan {
  /// Lowered, with each node's backend and stage.
  std::shared_ptr<Module> module;
  DeviceLayout layout;
  /// The parts of each stage.
  std::vector<std::vector<Part>> stages{};
  std::vector<Carry> carries{};
  /// What the costs were estimated for.
  NamedSizes sizes{};
  /// Why it has these stages, replicas and threads.
  std::string reason{};
};

/// The plan for the options, and where they leave a choice, for latency.
Plan make_plan(const Prepared& prepared, const SessionOptions& options, const NamedSizes& sizes);

/// The same kernels, laid out for a stream. It has other replicas if the options leave them open and they
/// pay.
Plan for_throughput(Plan plan, const SessionOptions& options);

/// The same kernels with other cuts, if by these times that makes the slowest stage clearly faster. The two
/// plans share their module, whose nodes then hold the new stages.
std::optional<Plan> recut(Plan plan, const std::unordered_map<const Node*, double>& seconds);

bool needs_onnx_runtime(const Plan& plan);

}  // namespace skewline
