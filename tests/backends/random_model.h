#pragma once

#include <map>
#include <random>

#include "backends/backend.h"
#include "support.h"

namespace skewline {

/// Its values are signed, and all differ.
inline Tensor random_floats(const Sizes& sizes, std::mt19937& random) {
  Tensor tensor(DType::Float32, sizes);
  std::uniform_real_distribution<float> uniform(-1, 1);
  for (float& element : tensor.mutable_data<float>()) element = uniform(random);
  return tensor;
}

/// Parses a graph, in which the inputs that `weights` names become those constants.
inline Module with_weights(const std::string& graph, const std::map<std::string, Tensor>& weights,
                           int opset = 21) {
  const Module parsed = parse_unchecked(graph, opset);
  Module module{.opsets = parsed.opsets, .ir_version = parsed.ir_version};
  std::map<const Value*, Value*> copies{{nullptr, nullptr}};
  for (const Value* constant : parsed.graph->constants())
    copies[constant] = module.graph->add_constant(constant->tensor, constant->name);
  for (size_t index = 0; const Value* input : parsed.graph->inputs()) {
    const Port& port = parsed.graph->input_ports()[index++];
    copies[input] = weights.contains(port.name) ? module.graph->add_constant(weights.at(port.name), port.name)
                                                : module.graph->add_input(port);
  }
  for (const Node* node : parsed.graph->nodes()) {
    std::vector<Value*> inputs;
    for (const Value* input : node->inputs()) inputs.push_back(copies.at(input));
    const Node& copy = module.graph->add_node(*node, inputs, node->output_count());
    for (size_t index = 0; index < node->output_count(); ++index) {
      copy.output(index)->name = node->output(index)->name;
      copies[node->output(index)] = copy.output(index);
    }
  }
  for (size_t index = 0; const Value* output : parsed.graph->outputs())
    module.graph->add_output(parsed.graph->output_ports()[index++], copies.at(output));
  check_and_infer(module);
  return module;
}

inline Module lowered_for_cpu(Module module) {
  for (Node* node : module.graph->nodes()) node->placement.backend = 0;
  cpu_backend().lower(module, 0, backend_evaluator());
  return module;
}

inline std::vector<float> floats_of(const Datum& datum) {
  const std::span<const float> elements = datum.tensor().data<float>();
  return {elements.begin(), elements.end()};
}

}  // namespace skewline
