#include "autodiff/weights.h"

#include <unordered_map>

#include "ir/copy.h"

namespace skewline::train {

std::vector<Weight> lift_weights(Graph& graph, const std::vector<std::string>& names) {
  std::unordered_map<std::string, size_t> defaults;
  for (size_t index = 0; index < graph.input_ports().size(); ++index) {
    if (const Port& port = graph.input_ports()[index]; port.fallback) defaults.emplace(port.name, index);
  }
  // A constant from an inlined function may have the name of an initializer.
  std::unordered_map<std::string, Value*> constants;
  for (Value* constant : graph.constants()) {
    if (Value*& known = constants[constant->name]; !known || !known->is_initializer) known = constant;
  }
  std::vector<Weight> weights;
  for (const std::string& name : names) {
    if (const auto found = defaults.find(name); found != defaults.end()) {
      weights.emplace_back(name, graph.input_ports()[found->second].fallback, found->second, false);
      continue;
    }
    Value& constant = *constants.at(name);
    weights.emplace_back(name, constant.tensor, graph.input_ports().size(), true);
    constant.replace_uses_with(graph.add_input({name, constant}));
  }
  graph.drop_unused_constants();
  return weights;
}

void restore_weights(Module& module, const std::vector<Weight>& weights) {
  const Graph& lifted = *module.graph;
  auto graph = std::make_unique<Graph>();
  graph->name = lifted.name;
  graph->unparsed = lifted.unparsed;
  Copier copier(*graph);
  const std::vector<Value*> inputs = lifted.inputs();
  std::vector<Port> ports = lifted.input_ports();
  for (const Weight& weight : weights) {
    ports[weight.input].fallback = weight.initial;
    if (!weight.was_constant) continue;
    Value* constant = graph->add_constant(weight.initial, weight.name);
    constant->is_initializer = true;
    copier.bind(inputs[weight.input], constant);
  }
  for (size_t index = 0; index < inputs.size(); ++index) {
    if (!copier.is_bound(inputs[index])) copier.bind(inputs[index], graph->add_input(ports[index]));
  }
  for (const Node* node : lifted.nodes()) copier.copy(*node);
  for (size_t index = 0; index < lifted.outputs().size(); ++index)
    graph->add_output(lifted.output_ports()[index], copier[lifted.outputs()[index]]);
  module.graph = std::move(graph);
}

void store_weights(Module& module, const std::map<std::string, Tensor>& trained) {
  std::vector<std::string> names;
  for (const auto& [name, tensor] : trained) names.push_back(name);
  std::vector<Weight> weights = lift_weights(*module.graph, names);
  for (Weight& weight : weights) weight.initial = trained.at(weight.name);
  restore_weights(module, weights);
}

}  // namespace skewline::train
