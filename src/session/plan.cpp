#include "session/plan.h"

#include <algorithm>

#include "base/cores.h"
#include "base/text.h"
#include "ir/copy.h"
#include "ops/op_info.h"
#include "partition/balance.h"
#include "session/assign_backends.h"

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

void place(Plan& plan, const Module& prepared, BackendChoice choice) {
  const CostModel costs(plan.sizes);
  *plan.module = clone(prepared);
  // Cuts follow fusion, so that none goes through a kernel.
  place_on_backends(*plan.module, choice, costs);
  if (given_stages(prepared) > 0 || assign_stages(plan, costs)) return;

  // A model that fuses into fewer kernels than there are stages is cut first.
  *plan.module = clone(prepared);
  assign_backends(*plan.module->graph, choice, costs);
  if (!assign_stages(plan, costs)) {
    fail<OptionError>(
        "the model cannot be cut into {} stages: it has {} nodes once simplified, and too few places between "
        "them",
        plan.layout.device_of_stage.size(), plan.module->graph->nodes().size());
  }
  lower(*plan.module);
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

Plan make_plan(const Prepared& prepared, const SessionOptions& options, const NamedSizes& sizes) {
  const int given = given_stages(prepared.module);
  Plan plan{std::make_shared<Module>(),
            lay_out_devices(options, allowed_cores(), given),
            {},
            prepared.carries,
            sizes};
  plan.reason = given > 0                     ? "each part is a stage"
                : leaves_layout_open(options) ? "a lone request is fastest with all threads in one stage"
                                              : "the options ask for it";
  place(plan, prepared.module, options.backend);
  group_into_parts(plan);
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
