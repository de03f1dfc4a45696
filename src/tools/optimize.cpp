#include "skewline/optimize.h"

#include <unordered_set>

#include "autodiff/weight_choice.h"
#include "backends/standalone.h"
#include "base/text.h"
#include "compiler/compile.h"
#include "compiler/detached_sizes.h"
#include "formats/onnx/onnx.h"
#include "formats/onnx/onnx_annotations.h"
#include "formats/onnx/onnx_draft.h"
#include "ir/copy.h"
#include "ops/calls.h"
#include "ops/infer.h"
#include "ops/schema.h"
#include "rewrite/custom_rule.h"
#include "rewrite/driver.h"
#include "rewrite/merge_constants.h"
#include "rewrite/opsets/convert.h"
#include "rewrite/rules.h"
#include "tools/anchors.h"
#include "tools/compare.h"
#include "tools/input_shapes.h"
#include "tools/optimize.h"

namespace skewline {
namespace {

constexpr const char* kMergeConstants = "merge-equal-constants";

OptimizeReport::Figures figures_of(const Module& module) {
  OptimizeReport::Figures figures;
  const auto count = [&](const Graph& graph) {
    for (const Node* node : graph.nodes())
      ++figures.operators[node->domain.empty() ? node->type : node->domain + "." + node->type];
    for (const Value* constant : graph.constants())
      figures.weight_bytes += static_cast<int64_t>(constant->tensor.byte_size());
    for (const Port& port : graph.input_ports())
      figures.weight_bytes += static_cast<int64_t>(port.fallback.byte_size());
    // The writer joins these outputs to their values.
    std::unordered_set<const Value*> named;
    for (size_t index = 0; index < graph.outputs().size(); ++index) {
      const Value* value = graph.outputs()[index];
      const bool can_take_name = &value->graph() == &graph && (value->producer() || value->is_constant()) &&
                                 named.insert(value).second;
      if (!can_take_name && value->name != graph.output_ports()[index].name) ++figures.operators["Identity"];
    }
  };
  module.graph->for_each_graph(count);
  for (const Function& function : module.functions) function.body->for_each_graph(count);
  return figures;
}

bool skips(const OptimizeOptions& options, const std::string& name) {
  return std::ranges::any_of(
      options.skip, [&](const std::string& skipped) { return lower_case(skipped) == lower_case(name); });
}

RuleSet choose_rules(const OptimizeOptions& options) {
  RuleSet rules;
  std::vector<std::string> names;
  for (const CustomRule& custom : options.rules) {
    rules.push_back(CustomRuleAdapter::adapt(custom));
    names.push_back(lower_case(custom.name));
  }
  for (const auto& [name, summary] : list_rules()) names.push_back(name);
  for (const std::string& name : options.skip) {
    if (std::ranges::count(names, lower_case(name)) == 0)
      fail<OptionError>("there is no rule '{}'{}", name, suggest(name, names));
  }
  rules = concatenate({rules, options.fast_math ? all_simplifications() : exact_simplifications()});
  std::erase_if(rules, [&](const Rule& rule) { return skips(options, rule.name()); });
  return rules;
}

void move_to_opset(Module& module, int opset) {
  if (opset < kOldestOpset || opset > newest_opset())
    fail<OptionError>("the opset must be between {} and {}, not {}", kOldestOpset, newest_opset(), opset);
  if (opset == module.opset()) return;
  refuse_training_info(module, "change the opset of");
  inline_functions(module);
  check_and_infer(module);
  convert_opset(module, opset);
}

/// Returns whether there were any.
bool drop_constraints(const Graph& graph) {
  bool dropped = false;
  graph.for_each_node([&](Node& node) {
    dropped = dropped || !node.runs_before().empty();
    node.drop_constraints();
  });
  return dropped;
}

RuleCounts simplify(Module& module, const RuleSet& rules, bool merges_constants) {
  std::vector<Graph*> graphs{module.graph.get()};
  for (const Function& function : module.functions) graphs.push_back(function.body.get());
  RuleCounts total;
  for (bool may_go_on = true; std::exchange(may_go_on, false);) {
    for (const auto& [name, count] : apply_rules(module, rules, {.evaluator = &evaluator_with_fallback()}))
      total[name] += count;
    for (Graph* graph : graphs) {
      // Layers that come to share a weight may turn out to be the same layer.
      const int64_t merged = merges_constants ? merge_equal_constants(*graph) : 0;
      if (merged > 0) total[kMergeConstants] += merged;
      // A file holds no ordering constraints, so none may keep a rule from firing in the end.
      may_go_on = drop_constraints(*graph) || merged > 0 || may_go_on;
    }
  }
  return total;
}

Module optimized(ModelSource source, const OptimizeOptions& options, OptimizeReport& report) {
  const RuleSet rules = choose_rules(options);
  check_tolerance(options.tolerance);
  if (options.tolerance && !options.check) fail<OptionError>("a tolerance is of use only with check");
  Module module = load(std::move(source), [&](Module& read) {
    fix_input_shapes(*read.graph, options.input_shapes);
    detach_named_sizes(*read.graph);
  });
  report.before = figures_of(module);
  const Module original = options.check ? clone(module) : Module();
  const train::FragileWeights fragile(module);

  PassRunner run(module);
  if (options.opset != 0) run("move-to-opset", move_to_opset, options.opset);
  run("simplify", keeping_annotated_tensors,
      [&] { report.rules = simplify(module, rules, !skips(options, kMergeConstants)); });
  run.run("note-lost-weights", [&] { fragile.note_losses(module); });
  if (!options.input_shapes.empty()) {
    refuse_broken_branches(module);
    run.run("refine-output-shapes", [&] { refine_output_shapes(*module.graph); });
  }

  report.after = figures_of(module);
  if (const auto difference =
          options.check ? compare_models(original, module, std::nullopt, options.tolerance) : std::nullopt) {
    fail("the optimized model is not the same as the original: {}", difference->description);
  }
  return module;
}

}  // namespace

std::vector<std::pair<std::string, std::string>> list_rules() {
  std::vector<std::pair<std::string, std::string>> rules;
  for (const Rule& rule : all_simplifications())
    rules.emplace_back(rule.name(), rule.summary() + (rule.is_fast_math() ? " (only with --fast-math)" : ""));
  rules.emplace_back(kMergeConstants, "Constants of the same type, shape and bits are one");
  return rules;
}

OptimizeReport optimize(ModelSource model, const std::filesystem::path& output,
                        const OptimizeOptions& options) {
  OptimizeReport report;
  const SourceFiles files(model);
  write_onnx(optimized(std::move(model), options, report), output, files);
  return report;
}

ModelBytes optimize(ModelSource model, const OptimizeOptions& options) {
  OptimizeReport report;
  return {encode_onnx(optimized(std::move(model), options, report))};
}

}  // namespace skewline
