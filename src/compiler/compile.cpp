#include "compiler/compile.h"

#include "base/fail.h"
#include "compiler/assign_backends.h"
#include "formats/connections.h"
#include "formats/onnx/onnx.h"
#include "ir/copy.h"
#include "ops/calls.h"
#include "ops/infer.h"
#include "partition/join.h"
#include "rewrite/driver.h"
#include "rewrite/rules.h"
#include "schedule/node_maker.h"

namespace skewline {
namespace {

/// Constants that would grow by more than this are computed where they are needed.
constexpr size_t kMaxFoldedGrowth = size_t{32} << 20;

/// Rewrites take sizes of one name to be equal, and nobody checks that of a state.
void detach_sizes(Graph& graph, size_t input) {
  Type type = graph.input_ports()[input].declared;
  for (int axis = 0; axis < type.rank(); ++axis) {
    if (const std::string* name = type.dim(axis).name())
      (*type.shape)[axis] = Dim::named(text("{}{}{}.{}", *name, CostModel::kAliasMark, input, axis));
  }
  graph.redeclare_input(input, type);
}

/// Each state gets a node of its own that no rule removes, so that it has a stage.
void anchor_states(Module& module, const std::vector<Carry>& carries) {
  Graph& graph = *module.graph;
  for (const Carry& carry : carries) {
    Value* state = graph.outputs()[carry.output];
    Value* anchor = NodeMaker(graph, module.opset()).copy(state);
    int stage = state->producer()          ? state->producer()->placement.stage
                : given_stages(module) > 0 ? 0
                                           : Placement::kUnassigned;
    anchor->producer()->placement = {.stage = stage, .recompute = Recompute::Checkpoint};
    graph.set_output(carry.output, anchor);
    for (const Use& use : graph.inputs()[carry.input]->uses()) {
      if (const Node* reader = graph.holder_of(use.node);
          !reader->is_sink() && reader->placement.stage < stage)
        fail<OptionError>("cannot carry '{}': {} reads it in an earlier part than the one that makes it",
                          graph.input_ports()[carry.input].name, reader->describe());
    }
  }
  graph.sort();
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

void name_open_sizes(Module& module) {
  const Signature signature(*module.graph);
  for (size_t index = 0; Value* input : module.graph->inputs())
    input->shape = signature.ports()[index++].declared.shape;
}

int given_stages(const Module& module) {
  int count = 0;
  for (const Node* node : module.graph->nodes()) count = std::max(count, node->placement.stage + 1);
  return count;
}

Prepared prepare(ModelSource source, const std::map<std::string, std::string>& carry) {
  std::optional<Signature> signature;
  std::vector<Carry> carries;
  Module module = load(std::move(source), [&](Module& read) {
    // Costs are estimated from named sizes, so every size of an input gets a name.
    const std::vector<Port>& ports = signature.emplace(*read.graph).ports();
    for (size_t index = 0; index < ports.size(); ++index)
      read.graph->redeclare_input(index, ports[index].declared);
    carries = find_carries(*read.graph, carry);
    for (const Carry& carried : carries) {
      signature->carry(carried.input);
      detach_sizes(*read.graph, carried.input);
    }
    inline_functions(read);
  });
  const ModelFiles files(*module.graph);
  simplify_for_running(module);
  files.release_pages();
  // A part may have been simplified away.
  std::map<int, int> stages;
  for (const Node* node : module.graph->nodes()) stages.emplace(node->placement.stage, 0);
  for (int next = 0; auto& [given, number] : stages)
    number = given == Placement::kUnassigned ? given : next++;
  for (Node* node : module.graph->nodes()) node->placement.stage = stages[node->placement.stage];
  anchor_states(module, carries);
  return {std::move(module), std::move(*signature), std::move(carries), files};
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

void lower(Module& module) {
  for (size_t id = 0; id < backends().size(); ++id)
    backends()[id]->lower(module, static_cast<int>(id), backend_evaluator());
}

}  // namespace skewline
