#include "planner/planner.h"

#include <algorithm>

#include "base/text.h"
#include "compiler/assign_backends.h"
#include "device/cores.h"
#include "ops/op_info.h"
#include "partition/dataflow/balance.h"
#include "planner/inference_steps.h"
#include "planner/memory_plan.h"

namespace skewline {
namespace {

bool leaves_layout_open(const SessionOptions& options) {
  return options.devices.empty() && options.stages <= 1 && options.replicas == 0;
}

double fallback_weight_bytes(const Mapping& mapping) {
  std::vector<Node*> nodes = mapping.graph().nodes();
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

DeviceLayout lay_out_devices(const Prepared& prepared, const SessionOptions& options) {
  return lay_out_devices(options, allowed_cores(), given_stages(prepared.module));
}

ExecutionPlan make_plan(const Prepared& prepared, const SessionOptions& options, const NamedSizes& sizes,
                        std::optional<DeviceLayout> layout) {
  Mapping mapping = map_onto(prepared, layout ? std::move(*layout) : lay_out_devices(prepared, options),
                             options.backend, sizes);
  mapping.reason = given_stages(prepared.module) > 0 ? "each part is a stage"
                   : leaves_layout_open(options) ? "a lone request is fastest with all threads in one stage"
                                                 : "the options ask for it";
  fit_into_memory(mapping, options.max_memory);
  return schedule_stages(std::move(mapping));
}

ExecutionPlan for_throughput(const ExecutionPlan& plan, const SessionOptions& options) {
  constexpr double kMaxCopiedBytes = 1 << 30;
  if (!leaves_layout_open(options) || plan.mapping.stages.size() > 1) return plan;
  Mapping mapping = plan.mapping;
  const int threads = mapping.layout.devices.front().threads;
  bool is_random = false;
  mapping.graph().for_each_node([&](const Node& node) { is_random = is_random || draws_from_a_seed(node); });
  if (threads == 1) {
    mapping.reason = "there is one thread";
  } else if (!mapping.carries.empty()) {
    mapping.reason = "each request waits for the state of the one before, so all threads work on one";
  } else if (mapping.streaming) {
    mapping.reason = "requests share each load of weights, so all threads work on one";
  } else if (options.max_memory > 0 &&
             resident_bytes(mapping, threads) > static_cast<double>(options.max_memory)) {
    mapping.reason = "replicas would not fit into the memory";
  } else if (options.max_memory > 0 && has_unknown_sizes(mapping)) {
    mapping.reason = "a request may need all the memory, since some sizes follow from its values";
  } else if (is_random) {
    mapping.reason = "replicas would all draw the same seeded numbers";
  } else if (const double copied = threads * fallback_weight_bytes(mapping); copied > kMaxCopiedBytes) {
    mapping.reason =
        text("replicas would hold {} in ONNX Runtime, which cannot share weights", show_bytes(copied));
  } else {
    mapping.layout = lay_out_devices({.threads = threads, .replicas = threads}, allowed_cores());
    mapping.reason =
        "on shared memory, a replica for each thread never waits for another, and they share their weights";
  }
  return schedule_stages(std::move(mapping));
}

std::optional<ExecutionPlan> recut(const ExecutionPlan& plan, const NodeSeconds& seconds) {
  constexpr double kWorthwhile = 0.97;
  const std::vector<Node*> nodes = plan.mapping.graph().nodes();
  const CostModel costs(plan.mapping.sizes);
  Dataflow flow = GraphFlow(nodes, costs).flow;
  for (size_t index = 0; index < nodes.size(); ++index)
    flow.nodes[index].cost = seconds.contains(nodes[index]) ? seconds.at(nodes[index]) : 0;
  const std::vector<double> speeds = plan.mapping.layout.speeds();
  std::vector<int> stages = balance(flow, {speeds}, Effort::Quick);
  if (heaviest_load(flow, stages, speeds) >=
      kWorthwhile * heaviest_load(flow, plan.mapping.stage_of_node, speeds))
    return std::nullopt;
  Mapping mapping = plan.mapping;
  mapping.assign(std::move(stages));
  mapping.reason += "; the cuts follow measured times";
  return schedule_stages(std::move(mapping));
}

}  // namespace skewline
