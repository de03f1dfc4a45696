#include "plugin/claims.h"

#include <unordered_set>

#include "compiler/assign_backends.h"
#include "compiler/compile.h"
#include "ir/boundary.h"
#include "ir/copy.h"
#include "ops/infer.h"

namespace skewline::plugin {
namespace {

CostModel typical_costs(const Graph& graph) { return CostModel(Signature(graph).typical_sizes({})); }

bool holds_numbers(const Value* value) { return value->is_tensor() && value->dtype != DType::String; }

/// A request can be checked against fixed and named sizes only.
Type checkable(Type type) {
  const auto is_derived = [](const Dim& dim) { return !dim.is_constant() && !dim.name(); };
  if (type.shape) std::ranges::replace_if(*type.shape, is_derived, Dim::unknown());
  return type;
}

/// Inference keeps what it knew of a value where it now finds less, and that held for other inputs.
void forget_facts(Graph& main) {
  main.for_each_graph([](Graph& graph) {
    for (size_t index = 0; index < graph.input_ports().size(); ++index)
      graph.redeclare_input(index, graph.input_ports()[index].declared);
    for (Port& port : graph.output_ports()) port.declared.shape.reset();
    for (Node* node : graph.nodes()) {
      node->placement = {};
      for (Value* output : node->outputs()) output->set_facts({});
    }
  });
}

/// The host gives a fused node only what its members have as inputs, and not what their bodies capture.
bool gets_all_operands(const Part& part) {
  std::unordered_set<const Value*> given;
  for (const Node* node : part) given.insert(node->inputs().begin(), node->inputs().end());
  return std::ranges::all_of(boundary_of(part).inputs,
                             [&](const Value* input) { return given.contains(input); });
}

/// Returns whether it has found any to leave.
bool leave_bodies_that_lack_operands(const std::vector<Part>& parts) {
  Part holders;
  for (const Part& part : parts) {
    if (falls_back(part.front()) || gets_all_operands(part)) continue;
    std::ranges::copy_if(part, std::back_inserter(holders),
                         [](const Node* node) { return !node->subgraphs().empty(); });
  }
  fall_back(holders);
  return !holders.empty();
}

std::optional<Claim> try_to_claim(const Part& part, const Module& model) try {
  if (!gets_all_operands(part)) return std::nullopt;
  Extract extracted = extract(part);
  if (extracted.outputs.empty() || !std::ranges::all_of(extracted.inputs, holds_numbers) ||
      !std::ranges::all_of(extracted.outputs, holds_numbers))
    return std::nullopt;
  Module source{.graph = std::move(extracted.graph), .opsets = model.opsets, .ir_version = model.ir_version};
  for (size_t index = 0; const Value* input : extracted.inputs)
    source.graph->redeclare_input(index++, checkable(*input));
  Module lowered = lower_for(source, input_types(source));
  std::vector<int32_t> nodes;
  for (const Node* node : part) nodes.push_back(node->origins.front());
  return Claim{std::move(nodes), std::move(source), std::move(lowered)};
} catch (const ModelError&) {
  return std::nullopt;
}

}  // namespace

std::vector<Claim> choose_claims(Module model) {
  declare_named_sizes(model);
  check_and_infer(model);
  const std::vector<Node*> nodes = model.graph->nodes();
  std::vector<Claim> claims;
  // Simplifying may remove the only nodes that have no kernel.
  if (std::optional<Claim> whole = try_to_claim(nodes, model)) {
    claims.push_back(std::move(*whole));
    return claims;
  }
  assign_backends(*model.graph, BackendChoice::Auto, typical_costs(*model.graph));
  std::vector<Part> parts = parts_of(nodes);
  while (leave_bodies_that_lack_operands(parts)) parts = parts_of(nodes);
  for (const Part& part : parts) {
    if (falls_back(part.front())) continue;
    if (std::optional<Claim> claim = try_to_claim(part, model)) claims.push_back(std::move(*claim));
  }
  return claims;
}

bool is_light(const Claim& claim) {
  constexpr double kFlopsWorthACall = 4e6;
  const CostModel costs = typical_costs(*claim.lowered.graph);
  double flops = 0;
  for (const Node* node : claim.lowered.graph->nodes()) flops += costs.of(*node).flops;
  return flops < kFlopsWorthACall;
}

Module lower_for(const Module& source, std::span<const Type> inputs) {
  Module module = clone(source);
  for (size_t index = 0; index < inputs.size(); ++index) module.graph->redeclare_input(index, inputs[index]);
  forget_facts(*module.graph);
  declare_named_sizes(module);
  check_and_infer(module);
  simplify_for_running(module);
  return compile(module, BackendChoice::Native, typical_costs(*module.graph));
}

std::vector<Type> input_types(const Module& source) {
  std::vector<Type> types;
  for (const Port& port : source.graph->input_ports()) types.push_back(port.declared);
  return types;
}

}  // namespace skewline::plugin
