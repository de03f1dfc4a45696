#include "backends/backend.h"
#include "backends/cpu/kernels/kernel.h"
#include "backends/cpu/lower/definitions.h"
#include "base/fail.h"
#include "ir/copy.h"
#include "ops/functions/definition.h"
#include "ops/schema.h"
#include "rewrite/driver.h"
#include "rewrite/rules.h"

// An operator that ONNX defines by a function needs no kernel.
namespace skewline::cpu {
namespace {

/// Bodies are written for any type and rank, and these rules leave what this node needs. None of them
/// recognizes an operator, which might be the one that is being expanded.
Module simplified_definition(const Node& node) {
  constexpr size_t kSmallConstant = size_t{1} << 20;
  static const RuleSet kRules = [] {
    RuleSet rules = concatenate({idle_rules(), folding_rules(), view_rules(), shape_rules(), cast_rules()});
    std::erase_if(rules, [](const Rule& rule) { return rule.is_fast_math(); });
    return rules;
  }();
  Module body = definition_of(node);
  apply_rules(body, kRules,
              {.evaluator = &backend_evaluator(), .max_growth = kSmallConstant, .opset = newest_opset()});
  return body;
}

bool has_native_body(const Node& node) try {
  if (!has_definition(node) || is_runnable(node)) return false;
  const Module body = simplified_definition(node);
  return std::ranges::all_of(body.graph->nodes(),
                             [](const Node* member) { return cpu_backend().supports(*member); });
} catch (const Error&) {
  return false;
}

Replacement expand(Node& node, Builder& b) {
  const Module body = simplified_definition(node);
  body.graph->for_each_node([&](Node& member) {
    member.placement = node.placement;
    member.origins.clear();
  });
  Copier copier(node.graph());
  const std::vector<Value*> parameters = body.graph->inputs();
  for (size_t index = 0; Value* input : node.inputs()) {
    if (input) copier.bind(parameters[index++], input);
  }
  for (const Node* member : body.graph->nodes()) b.adopt(copier.copy(*member));
  std::vector<Value*> results;
  for (size_t index = 0; const Value* output : node.outputs())
    results.push_back(output->is_used() ? copier[body.graph->outputs()[index++]] : nullptr);
  return results;
}

}  // namespace

std::vector<Lowering> expansion_lowerings() {
  return {{"expand-function", {}, has_native_body, expand},
          {"expand-preview-function", {}, has_native_body, expand, "ai.onnx.preview"}};
}

}  // namespace skewline::cpu
