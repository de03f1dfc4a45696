#include "tools/source_costs.h"

#include <algorithm>

#include "base/text.h"
#include "compiler/compile.h"
#include "ir/copy.h"
#include "ops/calls.h"
#include "ops/infer.h"

namespace skewline {
namespace {

/// By a node's position in its file: the kernel that does its work in a session.
std::unordered_map<int32_t, int64_t> kernels_by_origin(const Module& module, const NamedSizes& sizes) {
  Module copy = clone(module);
  if (!copy.functions.empty()) {
    inline_functions(copy);
    check_and_infer(copy);
  }
  simplify_for_running(copy);
  const Module lowered = compile(copy, BackendChoice::Auto, CostModel(sizes));
  std::unordered_map<int32_t, int64_t> kernels;
  for (const Node* node : lowered.graph->nodes()) {
    for (const int32_t origin : node->origins) kernels[origin] = node->position;
  }
  return kernels;
}

/// The middle of a quantized operator's group of nodes.
bool is_inside_quantized_group(const Value& value) {
  return value.producer("DequantizeLinear") ||
         std::ranges::any_of(value.uses(), [](const Use& use) { return use.node->is("QuantizeLinear"); });
}

}  // namespace

MeasuredCosts attribute_costs(const Module& module, const NamedSizes& sizes,
                              const std::vector<KernelTime>& kernels) {
  const CostModel estimates(sizes);
  MeasuredCosts costs{sizes, {}};
  std::unordered_map<int32_t, const Node*> by_origin;
  for (const Node* node : module.graph->nodes()) {
    if (node->origins.empty() || node->output_count() == 0) continue;
    by_origin[node->origins.front()] = node;
    costs.seconds[node->output()->name] = 0;
  }
  for (const KernelTime& kernel : kernels) {
    std::vector<std::pair<const Node*, double>> shares;
    double total = 0;
    for (const int32_t origin : kernel.origins) {
      if (const auto found = by_origin.find(origin); found != by_origin.end())
        total += shares.emplace_back(found->second, estimates.of(*found->second).seconds()).second;
    }
    for (const auto& [node, share] : shares)
      costs.seconds[node->output()->name] += kernel.seconds * share / total;
  }
  return costs;
}

void apply_measured_costs(const MeasuredCosts& measured, ModelParts& parts,
                          std::vector<std::string>& warnings) {
  std::vector<int> missing;
  for (int node = 0; node < std::ssize(parts.nodes()); ++node) {
    if (const auto found = measured.seconds.find(parts.nodes()[node]->output()->name);
        found != measured.seconds.end())
      parts.flow().nodes[node].cost = found->second;
    else
      missing.push_back(node);
  }
  if (missing.empty()) return;
  const std::string first = parts.flow().describe(missing.front());
  if (missing.size() == parts.nodes().size())
    fail("the costs are of another model: they have none for {}, or for any other node", first);
  warnings.push_back(text("the costs lack {} nodes, first {}; those are estimated", missing.size(), first));
}

void discourage_bad_cuts(const Module& module, const NamedSizes& sizes, ModelParts& parts) {
  const auto kernels = kernels_by_origin(module, sizes);
  const auto kernel_of = [&](const Node* node) {
    const auto found = node->origins.empty() ? kernels.end() : kernels.find(node->origins.front());
    return found == kernels.end() ? -1 : found->second;
  };
  Dataflow& flow = parts.flow();
  double all_work = 0;
  for (const Dataflow::Node& node : flow.nodes) all_work += node.cost;
  for (int tensor = 0; tensor < std::ssize(flow.tensors); ++tensor) {
    const Value* value = parts.value_of(tensor);
    if (!value || flow.tensors[tensor].producer == Dataflow::kNone) continue;
    const int64_t kernel = kernel_of(value->producer());
    const auto is_fused = [&](const Use& use) {
      // Shape arithmetic is not run with any kernel.
      return has_trait(*use.node, Trait::ReadsShape) ||
             kernel_of(module.graph->holder_of(use.node)) == kernel;
    };
    const bool is_in_kernel = kernel >= 0 && !value->elements && std::ranges::all_of(value->uses(), is_fused);
    if (is_in_kernel || is_inside_quantized_group(*value) || (value->is_tensor() && !value->shape))
      flow.tensors[tensor].transfer += all_work;
  }
}

}  // namespace skewline
