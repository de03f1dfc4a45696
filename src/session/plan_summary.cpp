#include "session/plan_summary.h"

#include <unordered_set>

#include "base/table.h"
#include "base/text.h"
#include "ir/tensor_storage.h"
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

PlanSummary::Stage summarize(const Plan& plan, const Plan::Stage& stage) {
  const CostModel costs(plan.sizes);
  PlanSummary::Stage summary{plan.devices[stage.device].name, plan.devices[stage.device].threads};
  std::unordered_set<const void*> counted;
  for (const Part& part : stage.parts) {
    const Backend* backend = backends()[part.front()->placement.backend];
    summary.parts.emplace_back(backend->name());
    for (const Node* node : part) {
      ++summary.nodes;
      summary.flops += costs.of(*node).flops;
      if (backend == &ort_backend()) ++summary.fallback[node->type];
      for (const Value* weight : weights_of(*node)) {
        if (counted.insert(TensorStorage::identity(weight->tensor)).second)
          summary.weight_bytes += static_cast<int64_t>(weight->tensor.byte_size());
      }
      for (const Value* operand : node->operands()) {
        const bool crosses =
            operand->producer() && operand->producer()->placement.stage != node->placement.stage;
        if (crosses && counted.insert(operand).second) summary.input_bytes += costs.bytes(*operand);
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

PlanSummary::PlanSummary(const Plan& plan) : sizes(plan.sizes) {
  for (const Plan::Stage& stage : plan.stages) stages.push_back(summarize(plan, stage));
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
  if (!fallback.empty())
    result +=
        text("In ONNX Runtime: {}\n",
             join(fallback, [](const auto& entry) { return text("{} {}", entry.second, entry.first); }));
  if (!sizes.empty()) result += text("Estimated for {}\n", show_sizes(sizes));
  return result;
}

}  // namespace skewline
