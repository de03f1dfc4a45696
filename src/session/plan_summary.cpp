#include "session/plan_summary.h"

#include <unordered_set>

#include "base/table.h"
#include "base/text.h"
#include "ir/tensor_storage.h"
#include "pipeline/schedule.h"
#include "session/assign_backends.h"

namespace skewline {
namespace {

/// The constants that a node reads, those inside its subgraphs included.
std::vector<Value*> weights_of(const Node& node) {
  std::vector<Value*> weights = node.operands();
  std::erase_if(weights, [](const Value* value) { return !value->is_constant(); });
  for (const Subgraph& inner : node.subgraphs()) {
    inner.graph->for_each_graph(
        [&](const Graph& graph) { std::ranges::copy(graph.constants(), std::back_inserter(weights)); });
  }
  return weights;
}

PlanSummary::Stage summarize(const Plan& plan, size_t stage) {
  const CostModel costs(plan.sizes);
  const DeviceSpec& device = plan.layout.devices[plan.layout.device_of(0, stage)];
  PlanSummary::Stage summary{device.name, device.threads};
  std::unordered_set<const void*> counted;
  std::unordered_map<const Value*, size_t> unread;
  double alive = 0;
  for (const Part& part : plan.stages[stage]) {
    const Backend* backend = backends()[part.front()->placement.backend];
    summary.parts.emplace_back(backend->name());
    for (const Node* node : part) {
      ++summary.nodes;
      const Cost cost = costs.of(*node);
      summary.flops += cost.flops;
      summary.seconds += cost.seconds() / device.threads;
      if (backend == &ort_backend()) ++summary.fallback[node->type];
      for (const Value* weight : weights_of(*node)) {
        if (counted.insert(TensorStorage::identity(weight->tensor)).second)
          summary.weight_bytes += static_cast<int64_t>(weight->tensor.byte_size());
      }
      for (const Value* operand : node->operands()) {
        const bool crosses =
            operand->producer() && operand->producer()->placement.stage != node->placement.stage;
        if (crosses && counted.insert(operand).second) {
          summary.input_bytes += costs.bytes(*operand);
          summary.inputs.push_back(operand->name + ": " + operand->to_string());
        }
      }
      for (const Value* output : node->outputs()) {
        alive += costs.bytes(*output);
        unread[output] = output->uses().size();
      }
      summary.activation_bytes = std::max(summary.activation_bytes, alive);
      for (const Value* operand : node->operands()) {
        if (const auto found = unread.find(operand); found != unread.end() && --found->second == 0)
          alive -= costs.bytes(*operand);
      }
    }
  }
  return summary;
}

std::string describe_backends(const PlanSummary::Stage& stage) {
  if (stage.parts.size() <= 3) return join(stage.parts, {}, ", ");
  return text("cpu and ort, in {} parts", stage.parts.size());
}

}  // namespace

PlanSummary::PlanSummary(const Plan& plan)
    : replicas(plan.layout.replicas), reason(plan.reason), sizes(plan.sizes) {
  for (size_t stage = 0; stage < plan.stages.size(); ++stage) stages.push_back(summarize(plan, stage));
}

std::string PlanSummary::schedule_chart() const {
  constexpr size_t kWidestChart = 12;
  return stages.size() > kWidestChart ? "Each stage works on the request before its predecessor's.\n"
                                      : StreamSchedule(static_cast<int>(stages.size()), true).chart();
}

std::string PlanSummary::to_string() const {
  Table table({"stage>", "device", "threads>", "kernels>", "GFLOP>", "weights>", "received>", "backends"});
  std::map<std::string, int64_t> fallback;
  for (size_t index = 0; index < stages.size(); ++index) {
    const Stage& stage = stages[index];
    table.add({text("{}", index), stage.device, text("{}", stage.threads), text("{}", stage.nodes),
               text("{:.3f}", stage.flops / 1e9), show_bytes(static_cast<double>(stage.weight_bytes)),
               show_bytes(stage.input_bytes), describe_backends(stage)});
    for (const auto& [type, count] : stage.fallback) fallback[type] += count;
  }
  std::string result = table.to_string();
  result += text("{} {}: {}.\n", replicas, replicas == 1 ? "replica" : "replicas", reason);
  if (!fallback.empty())
    result +=
        text("In ONNX Runtime: {}\n",
             join(fallback, [](const auto& entry) { return text("{} {}", entry.second, entry.first); }));
  if (!sizes.empty()) result += text("Estimated for {}\n", show_sizes(sizes));
  return result;
}

}  // namespace skewline
