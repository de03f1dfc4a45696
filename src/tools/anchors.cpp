#include "tools/anchors.h"

#include <algorithm>
#include <array>

#include "formats/onnx/onnx_annotations.h"

// An anchor is an Identity with a stage of its own, which no rule removes or looks past.
namespace skewline {
namespace {

constexpr int kFirstAnchorStage = 1 << 30;

bool is_anchor(const Node& node) { return node.placement.stage >= kFirstAnchorStage; }

/// Inputs and outputs keep their names in any case.
std::vector<Value*> values_to_anchor(const Module& module, const Graph& graph) {
  std::unordered_set<std::string> names = annotated_tensors(module, graph);
  if (names.empty()) return {};
  for (const Port& port : graph.output_ports()) names.erase(port.name);
  std::vector<Value*> values = graph.constants();
  for (const Node* node : graph.nodes()) std::ranges::copy(node->outputs(), std::back_inserter(values));
  std::erase_if(values, [&](const Value* value) { return !names.contains(value->name); });
  return values;
}

Value* anchor(Value& value, int opset, int stage) {
  Node& node = value.graph().add_node({.type = "Identity", .version = opset}, {});
  node.placement = {.stage = stage, .recompute = Recompute::Checkpoint};
  static_cast<Type&>(*node.output()) = value;
  node.output()->name = std::exchange(value.name, "");
  value.replace_uses_with(node.output());
  node.set_input(0, &value);
  return node.output();
}

void release_anchors(Graph& graph) {
  // An output would give its own name to the value.
  for (size_t index = 0; index < graph.outputs().size(); ++index) {
    const Value* output = graph.outputs()[index];
    if (!output->producer() || !is_anchor(*output->producer())) continue;
    Value* copy = graph.add_node(Operator(*output->producer()), std::array{graph.outputs()[index]}).output();
    static_cast<Type&>(*copy) = *output;
    graph.set_output(index, copy);
  }
  std::unordered_set<const Value*> named;
  for (const Value* input : graph.inputs()) named.insert(input);
  for (Node* node : graph.nodes()) {
    if (!is_anchor(*node)) continue;
    node->placement = {};
    Value* value = node->input(0);
    if (&value->graph() != &graph || value->is_graph_output() || !named.insert(value).second) {
      // The tensor turned out to equal one that has a name already. A weight must stay an initializer.
      named.insert(node->output());
      if (!value->is_constant()) continue;
      named.insert(value = graph.add_constant(value->tensor));
      value->is_initializer = true;
    }
    value->name = node->output()->name;
    node->output()->replace_uses_with(value);
    graph.erase(*node);
  }
  graph.sort();
}

}  // namespace

void keeping_annotated_tensors(Module& module, FunctionRef<void()> rewrite) {
  int stage = kFirstAnchorStage;
  std::vector<Value*> main_anchors;
  module.graph->for_each_graph([&](Graph& graph) {
    const std::vector<Value*> values = values_to_anchor(module, graph);
    for (Value* value : values) {
      Value* anchored = anchor(*value, module.opset(), stage++);
      if (!graph.owner()) main_anchors.push_back(anchored);
    }
    if (!values.empty()) graph.sort();
  });
  if (stage == kFirstAnchorStage) return rewrite();

  // This reader keeps what only the annotations need from being dead code.
  Graph& graph = *module.graph;
  graph.add_output(
      {},
      graph.add_node({.type = "Annotations", .domain = "skewline", .opaque = true}, main_anchors).output());
  graph.sort();
  rewrite();
  const std::vector<Port> ports = graph.output_ports();
  const std::vector<Value*> outputs = graph.outputs();
  graph.clear_outputs();
  for (size_t index = 0; index + 1 < outputs.size(); ++index) graph.add_output(ports[index], outputs[index]);
  graph.erase(*outputs.back()->producer());
  graph.for_each_graph([](Graph& each) { release_anchors(each); });
}

}  // namespace skewline
