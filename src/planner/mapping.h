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

/// How far a module has come.
enum class Form : uint8_t { Checked, Lowered };

/// Tells the costs of a module's nodes, which may take a run of it.
using CostSource = std::function<CostModel(const Module&, Form)>;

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
  /// As in `Prepared`.
  std::vector<size_t> state_outputs{};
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
  /// It follows the module's graph.
  std::optional<CostModel> followed_costs{};
  BackendChoice backend = BackendChoice::Auto;

  CostModel costs() const { return followed_costs ? *followed_costs : CostModel(sizes); }
  const Graph& graph() const { return *module->graph; }
  int stage_of(const Node& node) const { return stage_of_node[node.position]; }
  /// In the first replica.
  const DeviceSpec& device_of(size_t stage) const { return layout.devices[layout.device_of(0, stage)]; }

  /// Sets each node's stage, and groups the nodes of each stage into parts.
  void assign(std::vector<int> stages_by_position);
};

/// Compiles the model for these devices, and cuts it into their stages. Without a `source`, costs follow from
/// the sizes alone.
Mapping map_onto(const Prepared& prepared, DeviceLayout layout, BackendChoice choice, const NamedSizes& sizes,
                 const CostSource& source = {});

/// The same kernels on other devices, if they have enough places to cut.
std::optional<Mapping> remap(Mapping mapping, DeviceLayout layout);

bool needs_onnx_runtime(const Mapping& mapping);
/// For a node that does.
std::string why_it_falls_back(const Mapping& mapping, const Node& node);

}  // namespace skewline
