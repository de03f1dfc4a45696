#include "planner/plan_summary.h"

#include <unordered_set>

#include "base/table.h"
#include "base/text.h"
#include "compiler/assign_backends.h"
#include "ir/tensor_storage.h"
#include "ops/shapes/size_table.h"
#include "planner/memory_plan.h"

namespace skewline {
namespace {

void note_fallback(const Mapping& mapping, const Node& node, PlanSummary::Stage& summary) {
  ++summary.fallback[node.type];
  PlanSummary::Cause& cause = summary.causes[why_it_falls_back(mapping, node)];
  cause.parts.insert(summary.parts.size() - 1);
  ++cause.operators[node.type];
}

PlanSummary::Stage summarize(const Mapping& mapping, size_t stage) {
  const CostModel costs = mapping.costs();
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
      summary.flops.add(cost.flops, cost.is_guess);
      summary.seconds += cost.seconds() / device.threads / device.speed;
      if (backend == &ort_backend()) note_fallback(mapping, *node, summary);
      for (const Value* weight : weights_of(*node)) {
        if (counted.insert(TensorStorage::identity(weight->tensor)).second)
          summary.weight_bytes += static_cast<int64_t>(weight->tensor.byte_size());
      }
      for (const Value* operand : node->operands()) {
        const bool crosses = operand->producer() && mapping.stage_of(*operand->producer()) != stage;
        if (crosses && counted.insert(operand).second) {
          summary.input_bytes.add(costs.bytes(*operand), !costs.knows_size_of(*operand));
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

std::string counted(const std::map<std::string, int64_t>& operators) {
  return join(operators, [](const auto& entry) { return text("{} {}", entry.second, entry.first); });
}

std::string which_parts(const std::set<size_t>& parts) {
  constexpr size_t kMostListed = 6;
  if (parts.size() > kMostListed) return text("{} parts", parts.size());
  return text("{} {}", parts.size() == 1 ? "part" : "parts", join(parts));
}

std::string describe_fallbacks(const std::vector<PlanSummary::Stage>& stages) {
  std::map<std::string, int64_t> all;
  std::string lines;
  for (size_t index = 0; index < stages.size(); ++index) {
    for (const auto& [reason, cause] : stages[index].causes) {
      lines += text("  Stage {}, {}: {}, since {}.\n", index, which_parts(cause.parts),
                    counted(cause.operators), reason);
    }
    for (const auto& [type, count] : stages[index].fallback) all[type] += count;
  }
  return all.empty() ? "" : text("In ONNX Runtime: {}\n{}", counted(all), lines);
}

}  // namespace

PlanSummary::PlanSummary(const Mapping& mapping)
    : replicas(mapping.layout.replicas),
      reason(mapping.reason),
      sizes(mapping.sizes),
      loss(explain_loss(mapping.costs().table())),
      streaming(mapping.streaming) {
  for (size_t stage = 0; stage < mapping.stages.size(); ++stage) stages.push_back(summarize(mapping, stage));
}

std::string PlanSummary::to_string() const {
  Table table({"stage>", "device", "threads>", "kernels>", "GFLOP>", "weights>", "received>", "backends"});
  for (size_t index = 0; index < stages.size(); ++index) {
    const Stage& stage = stages[index];
    table.add({text("{}", index), stage.device, text("{}", stage.threads), text("{}", stage.nodes),
               stage.flops.as_gigaflops(), show_bytes(static_cast<double>(stage.weight_bytes)),
               stage.input_bytes.as_bytes(), describe_backends(stage)});
  }
  std::string result = table.to_string();
  result += text("{} {}: {}.\n", replicas, replicas == 1 ? "replica" : "replicas", reason);
  if (streaming)
    result += text("{} of weights stay in memory, and {} are loaded in {} pieces for each {}.\n",
                   show_bytes(streaming->resident_bytes), show_bytes(streaming->loaded_bytes),
                   streaming->parts.size(),
                   streaming->group == 1 ? "request" : text("group of up to {} requests", streaming->group));
  result += describe_fallbacks(stages);
  if (!sizes.empty()) result += text("Estimated for {}\n", show_sizes(sizes));
  if (!loss.empty()) result += loss + "\n";
  return result;
}

}  // namespace skewline
