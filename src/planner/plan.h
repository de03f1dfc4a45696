#pragma once

#include <unordered_map>
#include <unordered_set>

#include "compiler/compile.h"
#include "planner/device_layout.h"

namespace skewline {

/// What the planner is to make the most of.
enum class Goal : uint8_t { Latency, Throughput };

/// How a plan gets by with less memory than its weights need.
struct Streaming {
  /// The first nodes of the parts whose weights are loaded anew for each group of requests.
  std::unordered_set<const Node*> parts{};
  /// The most requests that share a load.
  size_t group = 1;
  double loaded_bytes = 0;
  double resident_bytes = 0;
};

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
  ModelFiles files{};
  /// Set if the weights do not all stay in memory.
  std::optional<Streaming> streaming{};
  /// For each carry, its input as callers know it.
  std::vector<Port> state_ports{};
};

/// The plan for the options, and where they leave a choice, for latency.
Plan make_plan(const Prepared& prepared, const SessionOptions& options, const NamedSizes& sizes);

/// The same for given devices, and any memory.
Plan make_plan(const Prepared& prepared, DeviceLayout layout, BackendChoice choice, const NamedSizes& sizes);

/// The same kernels on other devices, if they have enough places to cut. The plans share their module, as in
/// `recut`.
std::optional<Plan> cut_for(Plan plan, DeviceLayout layout);

/// The same kernels, laid out for a stream. It has other replicas if the options leave them open and they
/// pay.
Plan for_throughput(Plan plan, const SessionOptions& options);

/// The same kernels with other cuts, if by these times that makes the slowest stage clearly faster. The two
/// plans share their module, whose nodes then hold the new stages.
std::optional<Plan> recut(Plan plan, const std::unordered_map<const Node*, double>& seconds);

bool needs_onnx_runtime(const Plan& plan);

}  // namespace skewline
