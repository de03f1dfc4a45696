#include "session/compile.h"

#include "base/fail.h"
#include "formats/connections.h"
#include "formats/onnx.h"
#include "ir/copy.h"
#include "ops/calls.h"
#include "ops/infer.h"
#include "partition/balance.h"
#include "partition/join.h"
#include "rewrite/driver.h"
#include "rewrite/rules.h"
#include "session/assign_backends.h"

namespace skewline {
namespace {

/// Constants that would grow by more than this are computed where they are needed.
constexpr size_t kMaxFoldedGrowth = size_t{32} << 20;

void lower(Module& module) {
  for (size_t id = 0; id < backends().size(); ++id)
    backends()[id]->lower(module, static_cast<int>(id), backend_evaluator());
}

/// False, with nothing set, if the graph has too few places to cut.
bool assign_stages(const Graph& graph, const CostModel& costs, const std::vector<double>& speeds) {
  const std::vector<Node*> nodes = graph.nodes();
  std::vector<int> stages(nodes.size());
  if (speeds.size() > 1) {
    const GraphFlow graph_flow(nodes, costs);
    if (Units(graph_flow.flow).size() < speeds.size()) return false;
    stages = balance(graph_flow.flow, {speeds}, Effort::Quick);
  }
  for (size_t index = 0; index < nodes.size(); ++index) nodes[index]->placement.stage = stages[index];
  return true;
}

Module place(const Module& prepared, BackendChoice choice, const DeviceLayout& layout,
             const CostModel& costs) {
  Module module = clone(prepared);
  // Cuts follow fusion, so that none goes through a kernel.
  place_on_backends(module, choice, costs);
  if (given_stages(prepared) > 0 || assign_stages(*module.graph, costs, layout.speeds())) return module;

  // A model that fuses into fewer kernels than there are stages is cut first.
  module = clone(prepared);
  assign_backends(*module.graph, choice, costs);
  if (!assign_stages(*module.graph, costs, layout.speeds())) {
    fail<OptionError>(
        "the model cannot be cut into {} stages: it has {} nodes once simplified, and too few places between "
        "them",
        layout.device_of_stage.size(), module.graph->nodes().size());
  }
  lower(module);
  return module;
}

}  // namespace

Module load(ModelSource source, const std::function<void(Module&)>& adjust) {
  const auto* path = std::get_if<std::filesystem::path>(&source);
  const std::string label = path ? path->string() : "the model";
  Module module = !path                        ? decode_onnx(std::move(std::get<ModelBytes>(source).bytes))
                  : is_connections_file(*path) ? join_parts(*path)
                                               : read_onnx(*path);
  try {
    if (adjust) adjust(module);
    check_and_infer(module);
  } catch (const ModelError& error) {
    fail<ModelError>("cannot load {}: {}", label, error.what());
  }
  return module;
}

int given_stages(const Module& module) {
  int count = 0;
  for (const Node* node : module.graph->nodes()) count = std::max(count, node->placement.stage + 1);
  return count;
}

Prepared prepare(ModelSource source) {
  std::optional<Signature> signature;
  Module module = load(std::move(source), [&](Module& read) {
    // Costs are estimated from named sizes, so every size of an input gets a name.
    const std::vector<Port>& ports = signature.emplace(*read.graph).ports();
    for (size_t index = 0; index < ports.size(); ++index)
      read.graph->redeclare_input(index, ports[index].declared);
    inline_functions(read);
  });
  simplify_for_running(module);
  // A part may have been simplified away.
  std::map<int, int> stages;
  for (const Node* node : module.graph->nodes()) stages.emplace(node->placement.stage, 0);
  for (int next = 0; auto& [given, number] : stages)
    number = given == Placement::kUnassigned ? given : next++;
  for (Node* node : module.graph->nodes()) node->placement.stage = stages[node->placement.stage];
  return {std::move(module), std::move(*signature)};
}

void simplify_for_running(Module& module) {
  // Our attention kernel is made of the primitives, and the operator would fall back.
  RuleSet rules = exact_simplifications();
  std::erase_if(rules, [left_out = attention_rules()](const Rule& rule) {
    return std::ranges::count(left_out, rule.name(), &Rule::name) > 0;
  });
  apply_rules(module, rules, {.evaluator = &backend_evaluator(), .max_growth = kMaxFoldedGrowth});
}

void place_on_backends(Module& module, BackendChoice choice, const CostModel& costs) {
  assign_backends(*module.graph, choice, costs);
  lower(module);
}

Plan make_plan(const Module& prepared, BackendChoice choice, const DeviceLayout& layout,
               const NamedSizes& sizes) {
  Plan plan{place(prepared, choice, layout, CostModel(sizes)), layout.devices, {}, sizes};
  std::vector<std::vector<Node*>> nodes_of_stage(layout.device_of_stage.size());
  for (Node* node : plan.module.graph->nodes()) {
    node->placement.device = static_cast<int>(layout.device_of_stage[node->placement.stage]);
    nodes_of_stage[node->placement.stage].push_back(node);
  }
  for (size_t stage = 0; stage < nodes_of_stage.size(); ++stage)
    plan.stages.push_back({layout.device_of_stage[stage], parts_of(nodes_of_stage[stage])});
  return plan;
}

}  // namespace skewline
