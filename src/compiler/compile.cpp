#include "compiler/compile.h"

#include "base/fail.h"
#include "compiler/assign_backends.h"
#include "compiler/old_operators.h"
#include "compiler/seal_parts.h"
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

void declare_states(Module& module, const std::vector<Carry>& carries) {
  for (const Carry& carry : carries) detach_sizes(*module.graph, carry.input);
}

/// A part may have been simplified away, and the stages after it then move up.
void renumber_stages(Module& module) {
  std::map<int, int> stages;
  for (const Node* node : module.graph->nodes()) stages.emplace(node->placement.stage, 0);
  for (int next = 0; auto& [given, number] : stages)
    number = given == Placement::kUnassigned ? given : next++;
  for (Node* node : module.graph->nodes()) node->placement.stage = stages[node->placement.stage];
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

Module read_model(ModelSource source) {
  const auto* path = std::get_if<std::filesystem::path>(&source);
  if (!path) return decode_onnx(std::move(std::get<ModelBytes>(source).bytes));
  return is_connections_file(*path) ? join_parts(*path) : read_onnx(*path);
}

/// Reads a model, and runs the passes that find its faults. Those are reported with the name of its file.
Module read_and_check(ModelSource source, PassDump* dump, FunctionRef<void(Module&, PassRunner&)> passes) {
  const auto* path = std::get_if<std::filesystem::path>(&source);
  const std::string label = path ? path->string() : "the model";
  Module module;
  PassRunner run(module, dump);
  run.read([&] { module = read_model(std::move(source)); });
  try {
    passes(module, run);
  } catch (const ModelError& error) {
    fail<ModelError>("cannot load {}: {}", label, error.what());
  }
  return module;
}

}  // namespace

Module load(ModelSource source, const std::function<void(Module&)>& adjust) {
  return read_and_check(std::move(source), nullptr, [&](Module&, PassRunner& run) {
    if (adjust) run("adjust", adjust);
    run("check-and-infer", check_and_infer);
  });
}

void declare_named_sizes(Module& module) {
  const Signature signature(*module.graph);
  for (size_t index = 0; index < signature.ports().size(); ++index)
    module.graph->redeclare_input(index, signature.ports()[index].declared);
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

Prepared prepare(ModelSource source, const std::map<std::string, std::string>& carry, PassDump* dump,
                 const RunnerFactories& runners) {
  const auto* path = std::get_if<std::filesystem::path>(&source);
  const std::filesystem::path list = path && is_connections_file(*path) ? *path : "";
  if (!runners.empty() && list.empty())
    fail<OptionError>("runners are for the parts of a split, so the model must be its .conn.json file");
  std::optional<Signature> signature;
  std::vector<Carry> carries;
  Module module = read_and_check(std::move(source), dump, [&](Module& read, PassRunner& run) {
    signature.emplace(*read.graph);
    run("name-sizes", declare_named_sizes);
    carries = find_carries(*read.graph, carry);
    run("declare-states", declare_states, carries);
    run("inline", inline_functions);
    run("check-and-infer", check_and_infer);
    if (!runners.empty()) run("seal-parts", seal_parts, list, runners);
    run("update-old-operators", update_old_operators);
  });
  for (const Carry& carried : carries) signature->carry(carried.input);
  const ModelFiles files(*module.graph);

  PassRunner run(module, dump);
  run("simplify", simplify_for_running);
  run("renumber-stages", renumber_stages);
  run("anchor-states", anchor_states, carries);
  files.release_pages();
  std::vector<size_t> states;
  std::ranges::transform(carries, std::back_inserter(states), &Carry::output);
  return {std::move(module), std::move(*signature), std::move(carries), files, dump, {}, std::move(states)};
}

void simplify_for_running(Module& module) {
  // Our attention kernel is made of the primitives.
  apply_rules(module, exact_simplifications_of_primitives(),
              {.evaluator = &backend_evaluator(), .max_growth = kMaxFoldedGrowth});
}

Module compile(const Module& simplified, BackendChoice choice, const CostModel& costs, PassDump* dump,
               const std::function<void(Module&)>& cut_stages) {
  Module module = clone(simplified);
  // That of a compiled file has been through these passes.
  const auto has_backend = [](const Node* node) { return node->placement.backend != Placement::kUnassigned; };
  if (std::ranges::any_of(module.graph->nodes(), has_backend)) return module;
  PassRunner run(module, dump);
  run.run("assign-backends", [&] { assign_backends(*module.graph, choice, costs); });
  if (cut_stages) run("cut-stages", cut_stages);
  run("lower-and-fuse", lower);
  return module;
}

void lower(Module& module) {
  for (size_t id = 0; id < backends().size(); ++id)
    backends()[id]->lower(module, static_cast<int>(id), backend_evaluator());
  module.graph->sort();
}

}  // namespace skewline
