#include "planner/plan_summary.h"

#include <unordered_set>

#include "base/table.h"
#include "base/text.h"
#include "compiler/assign_backends.h"
#include "ir/tensor_storage.h"
#include "planner/memory_plan.h"

namespace skewline {
namespace {

PlanSummary::Stage summarize(const Mapping& mapping, size_t stage) {
  const CostModel costs(mapping.sizes);
  const DeviceSpec& device = mapping.device_of(stage);
  PlanSummary::Stage summary{device.name, device.threads};
  std::unordered_set<const void*> counted;
  summary.activation_bytes = peak_activation_bytes(mapping.stages[stage], costs);
  for (const Part& part : mapping.stages[stage]) {
    const Backend* backend = backends()[part.front()->placement.backend];
    if (!mapping.streaming || summary.parts.empty() || summary.parts.back() != backend->name())
      summary.parts.emplace_back(backend->name());
    for (const Node* node : part) {
      ++summary.nodes;
      const Cost cost = costs.of(*node);
      summary.flops += cost.flops;
      summary.seconds += cost.seconds() / device.threads / device.speed;
      if (backend == &ort_backend()) ++summary.fallback[node->type];
      for (const Value* weight : weights_of(*node)) {
        if (counted.insert(TensorStorage::identity(weight->tensor)).second)
          summary.weight_bytes += static_cast<int64_t>(weight->tensor.byte_size());
      }
      for (const Value* operand : node->operands()) {
        const bool crosses = operand->producer() && mapping.stage_of(*operand->producer()) != stage;
        if (crosses && counted.insert(operand).second) {
          summary.input_bytes += costs.bytes(*operand);
          summary.inputs.push_back(operand->name + ": " + operand->to_string());
        }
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

PlanSummary::PlanSummary(const Mapping& mapping)
    : replicas(mapping.layout.replicas),
      reason(mapping.reason),
      sizes(mapping.sizes),
      streaming(mapping.streaming) {
  for (size_t stage = 0; stage < mapping.stages.size(); ++stage) stages.push_back(summarize(mapping, stage));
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
  if (streaming)
    result += text("{} of weights stay in memory, and {} are loaded in {} pieces for each {}.\n",
                   show_bytes(streaming->resident_bytes), show_bytes(streaming->loaded_bytes),
                   streaming->parts.size(),
                   streaming->group == 1 ? "request" : text("group of up to {} requests", streaming->group));
  if (!fallback.empty())
    result +=
        text("In ONNX Runtime: {}\n",
             join(fallback, [](const auto& entry) { return text("{} {}", entry.second, entry.first); }));
  if (!sizes.empty()) result += text("Estimated for {}\n", show_sizes(sizes));
  return result;
}

}  // namespace skewline
