#pragma once

#include <unordered_set>

#include "compiler/compile.h"
#include "planner/device_layout.h"

namespace skewline {

/// How a plan gets by with less memory than its weights need.
struct Streaming {
  /// The first nodes of the parts whose weights are loaded anew for each group of requests.
  std::unordered_set<const Node*> parts{};
  /// The most requests that share a load.
  size_t group = 1;
  double loaded_bytes = 0;
  double resident_bytes = 0;
};

/// Where each node runs. Many mappings may share one module, since each has its own stages.
struct Mapping {
  /// It is lowered, and each node has its backend.
  std::shared_ptr<const Module> module;
  DeviceLayout layout;
  /// By the node's position.
  std::vector<int> stage_of_node{};
  /// The parts of each stage.
  std::vector<std::vector<Part>> stages{};
  std::vector<Carry> carries{};
  /// For each carry, its input as callers know it.
  std::vector<Port> state_ports{};
  /// What the costs were estimated for.
  NamedSizes sizes{};
  /// Why it has these stages, replicas and threads.
  std::string reason{};
  ModelFiles files{};
  WeightStore weights{};
  /// It is set if the weights do not all stay in memory.
  std::optional<Streaming> streaming{};
  /// Under a budget, requests may allocate this much: all that the weights leave.
  std::optional<double> request_bytes{};

  const Graph& graph() const { return *module->graph; }
  int stage_of(const Node& node) const { return stage_of_node[node.position]; }
  /// In the first replica.
  const DeviceSpec& device_of(size_t stage) const { return layout.devices[layout.device_of(0, stage)]; }

  /// Sets each node's stage, and groups the nodes of each stage into parts.
  void assign(std::vector<int> stages_by_position);
};

/// Compiles the model for these devices, and cuts it into their stages.
Mapping map_onto(const Prepared& prepared, DeviceLayout layout, BackendChoice choice,
                 const NamedSizes& sizes);

/// The same kernels on other devices, if they have enough places to cut.
std::optional<Mapping> remap(Mapping mapping, DeviceLayout layout);

bool needs_onnx_runtime(const Mapping& mapping);

}  // namespace skewline
