#include "compiler/assign_backends.h"

#include <map>
#include <unordered_set>

#include "backends/runner/runner_backend.h"
#include "base/text.h"
#include "ops/op_info.h"

namespace skewline {
namespace {

int fallback_id() { return static_cast<int>(backends().size()) - 1; }
[[noreturn]] void refuse_fallback(const std::vector<Node*>& nodes) {
  std::map<std::string, std::vector<const Node*>> by_type;
  for (const Node* node : nodes) {
    if (falls_back(node)) by_type[node->type].push_back(node);
  }
  fail<ModelError>(
      "the native backend cannot run this model, which needs ONNX Runtime for {}",
      join(
          by_type,
          [](const auto& entry) {
            const Node& first = *entry.second.front();
            const std::string operand = first.input(0) && first.input(0)->is_tensor()
                                            ? text(" on {}", name_of(first.input(0)->dtype))
                                            : "";
            return first.describe() + operand +
                   (entry.second.size() > 1 ? text(" and {} more", entry.second.size() - 1) : "");
          },
          "; "));
}

/// Either backend computes a node in integers only if it has the quantizers around it too.
void keep_quantized_groups(const std::vector<Node*>& nodes) {
  for (Node* node : nodes) {
    if (!node->type.ends_with("uantizeLinear") || node->output_count() != 1 || !cpu_backend().supports(*node))
      continue;
    const Node* partner = node->input(0)->producer();
    if (node->type == "DequantizeLinear") {
      partner = nullptr;
      for (const Use& use : node->output()->uses()) {
        const Node* reader = node->graph().holder_of(use.node);
        if (!reader->is_sink() && (!partner || falls_back(partner))) partner = reader;
      }
    }
    if (partner && !is_sealed(*partner)) node->placement.backend = partner->placement.backend;
  }
}

/// Whether our kernels save more on a part than it costs to leave ONNX Runtime and come back.
bool pays_for_crossings(const Part& part, const CostModel& costs) {
  constexpr double kShareSaved = 0.1;
  constexpr double kSecondsPerCrossing = 100e-6;
  double heavy_seconds = 0;
  for (const Node* node : part) {
    if (const OpInfo* info = find_op(*node); info && info->flops) heavy_seconds += costs.of(*node).seconds();
  }
  return heavy_seconds * kShareSaved > kSecondsPerCrossing;
}

/// A part must declare the types of its inputs.
bool passes_untyped_value(const std::vector<Part>& parts) {
  return std::ranges::any_of(parts, [](const Part& part) {
    const std::unordered_set<const Node*> inside(part.begin(), part.end());
    const auto is_untyped_input = [&](const Value* value) {
      return !value->is_known() && value->producer() && !inside.contains(value->producer());
    };
    return std::ranges::any_of(
        part, [&](const Node* node) { return std::ranges::any_of(node->operands(), is_untyped_input); });
  });
}

}  // namespace

void fall_back(const std::vector<Node*>& nodes) {
  for (Node* node : nodes) {
    if (!is_sealed(*node)) node->placement.backend = fallback_id();
  }
}

std::span<const Backend* const> backends() {
  static const std::array kBackends{&cpu_backend(), &runner_backend(), &ort_backend()};
  return kBackends;
}

bool falls_back(const Node* node) { return node->placement.backend == fallback_id(); }

std::string why_it_falls_back(const Node& node, BackendChoice choice) {
  if (choice == BackendChoice::Ort) return "the options ask for it";
  if (!cpu_backend().supports(node))
    return "there is no native kernel for the operator with these types and attributes";
  return node.type.ends_with("uantizeLinear")
             ? "it belongs to a quantized operator"
             : "leaving ONNX Runtime for it would not pay, or would pass a value of unknown type";
}

void assign_backends(const Graph& graph, BackendChoice choice, const CostModel& costs) {
  const std::vector<Node*> nodes = graph.nodes();
  for (Node* node : nodes) {
    const auto able =
        std::ranges::find_if(backends(), [&](const Backend* backend) { return backend->supports(*node); });
    node->placement.backend = static_cast<int>(able - backends().begin());
  }
  if (choice == BackendChoice::Ort) fall_back(nodes);
  if (std::ranges::none_of(nodes, falls_back)) return;
  if (choice == BackendChoice::Native) refuse_fallback(nodes);

  const CostModel followed = costs.following(graph, backend_evaluator());
  keep_quantized_groups(nodes);
  for (const Part& part : parts_of(nodes)) {
    if (!falls_back(part.front()) && !pays_for_crossings(part, followed)) fall_back(part);
  }
  keep_quantized_groups(nodes);
  if (passes_untyped_value(parts_of(nodes))) fall_back(nodes);
}

std::vector<Part> parts_of(std::span<Node* const> nodes) {
  // A shape that depends on data is known only when the part that computes that data has run.
  std::unordered_set<const Node*> follows_from_shapes;
  const auto is_data = [&](const Value* value) {
    return !value->is_constant() && !follows_from_shapes.contains(value->producer());
  };
  for (const Node* node : nodes) {
    if (has_trait(*node, Trait::ReadsShape) || std::ranges::none_of(node->operands(), is_data))
      follows_from_shapes.insert(node);
  }
  return group_by_backend(nodes, [&](const Node& node, size_t slot) {
    return backends()[node.placement.backend]->plans_on(node, slot) && is_data(node.input(slot));
  });
}

}  // namespace skewline
