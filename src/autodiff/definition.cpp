#include "autodiff/definition.h"

#include "base/fail.h"
#include "ir/copy.h"
#include "ir/dtype.h"
#include "ops/functions/definition.h"
#include "ops/infer.h"
#include "rewrite/opsets/convert.h"

namespace skewline::train {
namespace {

void infer_anew(Node& node) {
  for (const Subgraph& inner : node.subgraphs()) {
    for (Node* member : inner.graph->nodes()) infer_anew(*member);
  }
  for (Value* output : node.outputs()) {
    output->set_facts({});
    output->declared.reset();
  }
  update_facts(node);
}

std::vector<Term> copy_body(const Backward& g, const Graph& body) {
  Builder& builder = *g.y().builder;
  Copier copier(g.node().graph());
  const std::vector<Value*> arguments = g.node().operands();
  for (size_t index = 0; const Value* parameter : body.inputs()) copier.bind(parameter, arguments[index++]);
  for (const Node* member : body.nodes()) {
    Node& copy = copier.copy(*member);
    infer_anew(copy);
    builder.adopt(copy);
  }
  std::vector<Term> results;
  for (auto next = body.outputs().begin(); const Value* output : g.node().outputs())
    results.push_back(output->is_used() ? g.y().with(copier[*next++]) : Term());
  return results;
}

std::vector<Node*> replace(Node& node, int opset, Tape& tape,
                           FunctionRef<std::vector<Term>(const Backward&)> define) {
  for (const Value* input : node.operands()) {
    if (!input->shape) fail("the rank of '{}' is not known", input->name);
  }
  const RewriteOptions options{.opset = opset};
  SweepMemory memory;
  Builder builder(node, options, memory);
  std::vector<Term> results = define(Backward(builder, tape));
  results.resize(node.output_count());
  for (size_t index = 0; index < results.size(); ++index) {
    Value& old = *node.output(index);
    if (!results[index] && old.is_used()) fail("there is no rule for its output {}", index);
    if (!results[index]) continue;
    if (!old.name.empty() && std::ranges::count(builder.new_nodes(), results[index]->producer()) > 0)
      results[index]->name = old.name;
    old.replace_uses_with(results[index].value);
  }
  for (Node* part : builder.new_nodes()) {
    if (part->opaque) fail("its operands do not fit together in {}", part->type);
    part->name = node.name;
    part->origins = node.origins;
  }
  node.graph().erase(node);
  return builder.new_nodes();
}

}  // namespace

std::optional<std::vector<Node*>> spell_out(Node& node, int opset, Tape& tape) try {
  if (const GradientRule* rule = find_gradient_rule(node)) {
    if (!rule->spell_out) return std::nullopt;
    return replace(node, opset, tape, [&](const Backward& g) { return rule->spell_out(g); });
  }
  if (!node.is_standard() || !node.subgraphs().empty() || !has_definition(node) ||
      !is_float(node.output()->dtype))
    return std::nullopt;
  Module body = definition_of(node);
  if (body.opset() != opset) convert_opset(body, opset);
  return replace(node, opset, tape, [&](const Backward& g) { return copy_body(g, *body.graph); });
} catch (const Error& error) {
  fail<ModelError>("cannot differentiate {}: {}", node.describe(), error.what());
}

}  // namespace skewline::train
