#include "ops/infer.h"

#include <unordered_map>

#include "base/limits.h"
#include "base/text.h"
#include "ops/calls.h"
#include "ops/schema.h"
#include "ops/shapes/loop_body.h"
#include "ops/shapes/reshape.h"

namespace skewline {
namespace {

void check_sizes(const Facts& facts) {
  if (!facts.shape) return;
  if (facts.shape->size() > limits::kRank)
    fail("rank {} is past the limit of {}", facts.shape->size(), limits::kRank);
  if (std::ranges::any_of(*facts.shape,
                          [](const Dim& dim) { return dim.is_constant() && dim.value() < 0; })) {
    fail("its result would have the shape {}", to_string(*facts.shape));
  }
}

/// A size that cannot be told keeps the symbol that it had, or gets a new one, so that its copies stay equal.
void assign(Value& value, Facts facts) {
  if (!facts.is_known()) {
    if (value.is_known()) return;
    if (value.declared) facts = {{.dtype = value.declared->dtype, .container = value.declared->container}};
  }
  if (!facts.shape && facts.dtype == value.dtype) facts.shape = value.shape;
  for (int axis = 0; axis < facts.rank(); ++axis) {
    Dim& dim = (*facts.shape)[axis];
    if (dim.is_unknown()) dim = value.rank() == facts.rank() ? value.dim(axis) : Dim::anonymous();
  }
  if (facts.elements && !facts.sizes()) facts.elements.reset();
  value.set_facts(std::move(facts));
}

void assign_outputs(Node& node, std::vector<Facts> outputs) {
  for (size_t index = 0; index < outputs.size(); ++index)
    assign(*node.output(index), std::move(outputs[index]));
}

bool has_unknown_meaning(const Node& node, const FunctionIndex& functions) {
  const auto is_reference = [](const Attribute& a) {
    return std::holds_alternative<AttributeReference>(a.value);
  };
  if (functions.callee(node) || std::ranges::any_of(node.attributes, is_reference)) return true;
  if (node.domain.empty() && (node.version < kOldestOpset || node.version > newest_opset())) return true;
  if (defined_since(node)) return false;
  // ONNX Runtime has put this one into ONNX's own domain.
  if (node.domain.empty() && node.type == "SimplifiedLayerNormalization") return !node.overload.empty();
  // A file cannot name an internal operator, and every other domain that is known here has one version.
  return node.domain.empty() || node.version != 1 || !node.overload.empty() ||
         !find_op({.type = node.type, .domain = node.domain});
}

class Checker {
 public:
  explicit Checker(const Module& module) : functions_(module) {}

  /// Shapes in a graph that may never run are allowed to be wrong.
  void check(Graph& graph, bool always_runs) {
    for (size_t index = 0; index < graph.outputs().size(); ++index) {
      Value& value = *graph.outputs()[index];
      if (!value.declared && value.producer())
        value.declared = std::make_shared<Type>(graph.output_ports()[index].declared);
    }
    NonzeroSizes nonzero;
    for (Node* node : graph.nodes()) {
      check_subgraphs(*node);
      node->opaque = has_unknown_meaning(*node, functions_);
      if (!node->opaque && defined_since(*node)) check_schema(*node);
      if (always_runs)
        assign_outputs(*node, infer_outputs(OpView(*node)));
      else
        update_facts(*node);
      if (node->is("Reshape") && !node->input(1)->is_constant()) refine_reshape(*node, nonzero);
      nonzero.learn_from(*node);
    }
  }

 private:
  void check_subgraphs(const Node& node) {
    if (node.domain.empty() && (node.type == "Loop" || node.type == "Scan") && node.subgraphs().size() == 1)
      return infer_loop_body(node, [&](Graph& body) { check(body, false); });
    for (const Subgraph& inner : node.subgraphs()) {
      for (Value* input : inner.graph->inputs()) input->shape.reset();
      check(*inner.graph, false);
    }
  }

  /// The node alone tells less, and `assign` then keeps what is found here.
  static void refine_reshape(const Node& node, const NonzeroSizes& nonzero) {
    Facts refined = *node.output();
    refined.shape = reshaped(OpView(node), nonzero);
    assign(*node.output(), std::move(refined));
  }

  static void check_schema(const Node& node) try {
    check_signature(node);
    check_input_types(OpView(node));
  } catch (const Error& error) {
    fail("{}: {}", node.describe(), error.what());
  }

  FunctionIndex functions_;
};

}  // namespace

void check_and_infer(Module& module) try {
  check_calls(module);
  Checker checker(module);
  for (const Function& function : module.functions) checker.check(*function.body, false);
  checker.check(*module.graph, true);
} catch (const Error& error) {
  throw ModelError(error.what());
}

std::vector<Facts> infer_outputs(const OpView& op) try {
  std::vector<Facts> outputs(op.node.output_count());
  if (op.node.opaque) return outputs;
  const OpInfo* info = find_op(op.node);
  (info && info->infer ? info->infer : infer_with_onnx)(op, outputs);
  for (const Facts& output : outputs) check_sizes(output);
  return outputs;
} catch (const Error& error) {
  // The member of a fused node that failed has named itself.
  if (!op.node.subgraphs().empty() && op.node.is_internal()) throw;
  fail("{}: {}", op.node.describe(), error.what());
}

void update_facts(Node& node) {
  try {
    assign_outputs(node, infer_outputs(OpView(node)));
  } catch (const Error&) {
    // It fails when it runs, if it ever does. Until then no rule may draw conclusions from it.
    node.opaque = true;
    assign_outputs(node, std::vector<Facts>(node.output_count()));
  }
}

std::vector<Facts> infer_call(const Graph& body, const OpView& call) {
  std::unordered_map<const Value*, Facts> table;
  const auto facts_of = [&](const Value* value) -> const Facts* {
    return !value || value->is_constant() ? value : &table.at(value);
  };
  const std::vector<Value*> parameters = body.inputs();
  for (size_t slot = 0; slot < parameters.size(); ++slot) table[parameters[slot]] = call[slot];
  for (const Node* node : body.nodes()) {
    std::vector<const Facts*> inputs;
    for (const Value* input : node->inputs()) inputs.push_back(facts_of(input));
    std::vector<Facts> outputs = infer_outputs(OpView(*node, std::move(inputs)));
    for (size_t index = 0; index < outputs.size(); ++index)
      table[node->output(index)] = std::move(outputs[index]);
  }
  std::vector<Facts> results;
  for (const Value* output : body.outputs()) results.push_back(*facts_of(output));
  return results;
}

}  // namespace skewline
