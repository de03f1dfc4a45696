#include "planner/plan.h"

#include <algorithm>

#include "backends/ort/setup.h"
#include "base/text.h"
#include "compiler/assign_backends.h"
#include "device/cores.h"
#include "ir/copy.h"
#include "ops/op_info.h"
#include "partition/dataflow/balance.h"
#include "planner/device_speed.h"
#include "planner/memory_plan.h"

namespace skewline {
namespace {

/// False, with nothing set, if the graph has too few places to cut.
bool assign_stages(const Plan& plan, const CostModel& costs) {
  const std::vector<Node*> nodes = plan.module->graph->nodes();
  const std::vector<double> speeds = plan.layout.speeds();
  std::vector<int> stages(nodes.size());
  if (speeds.size() > 1) {
    GraphFlow graph(nodes, costs);
    close_cycles(*plan.module->graph, plan.carries, graph);
    if (Units(graph.flow).size() < speeds.size()) return false;
    stages = balance(graph.flow, {speeds}, Effort::Quick);
  }
  for (size_t index = 0; index < nodes.size(); ++index) nodes[index]->placement.stage = stages[index];
  return true;
}

const DeviceSpec& device_of(const Plan& plan, const Node& node) {
  return plan.layout.devices[plan.layout.device_of(0, node.placement.stage)];
}

bool has_provider(const DeviceSpec& device) { return device.provider.has_value(); }

void cut_before_lowering(Plan& plan, const Module& prepared, BackendChoice choice) {
  const CostModel costs(plan.sizes);
  *plan.module = clone(prepared);
  assign_backends(*plan.module->graph, choice, costs);
  if (given_stages(prepared) == 0 && !assign_stages(plan, costs)) {
    fail<OptionError>(
        "the model cannot be cut into {} stages: it has {} nodes once simplified, and too few places between "
        "them",
        plan.layout.device_of_stage.size(), plan.module->graph->nodes().size());
  }
  std::vector<Node*> offloaded = plan.module->graph->nodes();
  std::erase_if(offloaded, [&](const Node* node) { return !device_of(plan, *node).provider; });
  fall_back(offloaded);
  lower(*plan.module);
}

void place(Plan& plan, const Module& prepared, BackendChoice choice) {
  // A provider takes standard operators.
  if (std::ranges::any_of(plan.layout.devices, has_provider))
    return cut_before_lowering(plan, prepared, choice);
  const CostModel costs(plan.sizes);
  *plan.module = clone(prepared);
  // Cuts follow fusion, so that none goes through a kernel.
  place_on_backends(*plan.module, choice, costs);
  // The model may fuse into fewer kernels than there are stages.
  if (given_stages(prepared) == 0 && !assign_stages(plan, costs)) cut_before_lowering(plan, prepared, choice);
}

/// Checks the providers, and times the devices if they are of different kinds.
void weigh_providers(DeviceLayout& layout, BackendChoice choice) {
  std::vector<DeviceSpec>& devices = layout.devices;
  if (std::ranges::none_of(devices, has_provider)) return;
  if (choice == BackendChoice::Native)
    fail<OptionError>("the native backend cannot run on a provider's device");
  const size_t own = devices.size() / layout.replicas;
  for (size_t index = 0; index < devices.size(); ++index) {
    if (devices[index].provider) require_provider(*devices[index].provider);
    if (has_provider(devices[index]) != has_provider(devices[index % own]))
      fail<OptionError>("replicas need devices of the same kinds, but {} stands where {} does",
                        devices[index].name, devices[index % own].name);
  }
  const auto kind = [](const DeviceSpec& device) { return device.provider ? device.provider->name : ""; };
  if (std::ranges::count(devices.begin(), devices.begin() + own, kind(devices[0]), kind) == own) return;
  const double core = flops_of_a_core();
  for (size_t index = 0; index < own; ++index) {
    if (devices[index].provider)
      devices[index].speed = flops_of(devices[index]) / core / devices[index].threads;
  }
}

void group_into_parts(Plan& plan) {
  std::vector<std::vector<Node*>> nodes_of_stage(plan.layout.device_of_stage.size());
  for (Node* node : plan.module->graph->nodes()) nodes_of_stage[node->placement.stage].push_back(node);
  plan.stages.clear();
  for (const std::vector<Node*>& nodes : nodes_of_stage) plan.stages.push_back(parts_of(nodes));
}

bool leaves_layout_open(const SessionOptions& options) {
  return options.devices.empty() && options.stages <= 1 && options.replicas == 0;
}

double fallback_weight_bytes(const Plan& plan) {
  std::vector<Node*> nodes = plan.module->graph->nodes();
  std::erase_if(nodes, [](const Node* node) { return !falls_back(node); });
  const CostModel costs({});
  double bytes = 0;
  for (const Dataflow::Tensor& tensor : GraphFlow(nodes, costs).flow.tensors)
    bytes += tensor.is_weight ? tensor.bytes : 0;
  return bytes;
}

double heaviest_load(const Dataflow& flow, const std::vector<int>& stages,
                     const std::vector<double>& speeds) {
  std::vector<double> loads(speeds.size());
  for (size_t node = 0; node < stages.size(); ++node)
    loads[stages[node]] += flow.nodes[node].cost / speeds[stages[node]];
  return std::ranges::max(loads);
}

}  // namespace

Plan make_plan(const Prepared& prepared, DeviceLayout layout, BackendChoice choice, const NamedSizes& sizes) {
  Plan plan{std::make_shared<Module>(), std::move(layout), {}, prepared.carries, sizes, "", prepared.files};
  for (const Carry& carry : plan.carries)
    plan.state_ports.push_back(prepared.module.graph->input_ports()[carry.input]);
  place(plan, prepared.module, choice);
  group_into_parts(plan);
  return plan;
}

std::optional<Plan> cut_for(Plan plan, DeviceLayout layout) {
  plan.layout = std::move(layout);
  plan.streaming.reset();
  if (!assign_stages(plan, CostModel(plan.sizes))) return std::nullopt;
  group_into_parts(plan);
  return plan;
}

Plan make_plan(const Prepared& prepared, const SessionOptions& options, const NamedSizes& sizes) {
  const int given = given_stages(prepared.module);
  DeviceLayout layout = lay_out_devices(options, allowed_cores(), given);
  weigh_providers(layout, options.backend);
  Plan plan = make_plan(prepared, std::move(layout), options.backend, sizes);
  plan.reason = given > 0                     ? "each part is a stage"
                : leaves_layout_open(options) ? "a lone request is fastest with all threads in one stage"
                                              : "the options ask for it";
  fit_into_memory(plan, options.max_memory);
  return plan;
}

Plan for_throughput(Plan plan, const SessionOptions& options) {
  constexpr double kMaxCopiedBytes = 1 << 30;
  if (!leaves_layout_open(options) || plan.stages.size() > 1) return plan;
  const int threads = plan.layout.devices.front().threads;
  bool is_random = false;
  plan.module->graph->for_each_node(
      [&](const Node& node) { is_random = is_random || draws_from_a_seed(node); });
  if (threads == 1) {
    plan.reason = "there is one thread";
  } else if (!plan.carries.empty()) {
    plan.reason = "each request waits for the state of the one before, so all threads work on one";
  } else if (plan.streaming) {
    plan.reason = "requests share each load of weights, so all threads work on one";
  } else if (options.max_memory > 0 &&
             resident_bytes(plan, threads) > static_cast<double>(options.max_memory)) {
    plan.reason = "replicas would not fit into the memory";
  } else if (is_random) {
    plan.reason = "replicas would all draw the same seeded numbers";
  } else if (const double copied = threads * fallback_weight_bytes(plan); copied > kMaxCopiedBytes) {
    plan.reason =
        text("replicas would hold {} in ONNX Runtime, which cannot share weights", show_bytes(copied));
  } else {
    plan.layout = lay_out_devices({.threads = threads, .replicas = threads}, allowed_cores());
    plan.reason =
        "on shared memory, a replica for each thread never waits for another, and they share their weights";
  }
  return plan;
}

std::optional<Plan> recut(Plan plan, const std::unordered_map<const Node*, double>& seconds) {
  constexpr double kWorthwhile = 0.97;
  const std::vector<Node*> nodes = plan.module->graph->nodes();
  const CostModel costs(plan.sizes);
  Dataflow flow = GraphFlow(nodes, costs).flow;
  std::vector<int> before;
  for (size_t index = 0; index < nodes.size(); ++index) {
    flow.nodes[index].cost = seconds.contains(nodes[index]) ? seconds.at(nodes[index]) : 0;
    before.push_back(nodes[index]->placement.stage);
  }
  const std::vector<double> speeds = plan.layout.speeds();
  const std::vector<int> after = balance(flow, {speeds}, Effort::Quick);
  if (heaviest_load(flow, after, speeds) >= kWorthwhile * heaviest_load(flow, before, speeds))
    return std::nullopt;
  for (size_t index = 0; index < nodes.size(); ++index) nodes[index]->placement.stage = after[index];
  group_into_parts(plan);
  plan.reason += "; the cuts follow measured times";
  return plan;
}

bool needs_onnx_runtime(const Plan& plan) {
  return std::ranges::any_of(plan.module->graph->nodes(), falls_back);
}

}  // namespace skewline
