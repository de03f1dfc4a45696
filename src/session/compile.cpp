#include "session/compile.h"

#include "base/fail.h"
#include "formats/onnx.h"
#include "ir/copy.h"
#include "ops/calls.h"
#include "ops/infer.h"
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

Module place(const Module& prepared, BackendChoice choice, const DeviceLayout& layout,
             const CostModel& costs) {
  Module module = clone(prepared);
  assign_backends(*module.graph, choice, costs);
  // Cuts follow fusion, so that none goes through a kernel.
  lower(module);
  if (assign_stages(*module.graph, costs, layout.speeds())) return module;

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
  Module module = path ? read_onnx(*path) : decode_onnx(std::move(std::get<ModelBytes>(source).bytes));
  try {
    if (adjust) adjust(module);
    check_and_infer(module);
  } catch (const ModelError& error) {
    fail<ModelError>("cannot load {}: {}", label, error.what());
  }
  return module;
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
  RuleSet rules = exact_simplifications();
  // Our attention kernel is made of the primitives, and the operator would fall back.
  std::erase_if(rules, [](const Rule& rule) { return rule.name() == "recognize-attention"; });
  apply_rules(module, rules, {.evaluator = &backend_evaluator(), .max_growth = kMaxFoldedGrowth});
  return {std::move(module), std::move(*signature)};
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
