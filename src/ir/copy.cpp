#include "ir/copy.h"

#include <unordered_set>

#include "ir/boundary.h"

namespace skewline {
namespace {

void copy_description(const Value& source, Value& copy) {
  copy.set_facts(source);
  copy.name = source.name;
  copy.declared = source.declared;
  copy.unparsed = source.unparsed;
  copy.sparse_form = source.sparse_form;
  copy.is_initializer = source.is_initializer;
}

std::unordered_set<const Value*> reusable_inputs(std::span<Node* const> nodes) {
  std::unordered_set<const Value*> reusable;
  if (nodes.empty()) return reusable;
  const Graph& graph = nodes.front()->graph();
  for (size_t index = 0; const Value* input : graph.inputs()) {
    if (graph.input_ports()[index++].is_reusable) reusable.insert(input);
  }
  return reusable;
}

}  // namespace

Value* Copier::operator[](Value* source) {
  if (!source) return nullptr;
  if (const auto found = values_.find(source); found != values_.end()) return found->second;
  return source->is_constant() && &source->graph() != &target_ ? copy_constant(*source, target_) : source;
}

Value* Copier::add_input_for(const Value* source) {
  Value* input = target_.add_input({.name = source->name, .declared = *source});
  input->set_facts(*source);
  input->tensor = {};
  return values_[source] = input;
}

Value* Copier::copy_constant(const Value& source, Graph& target) {
  Value* copy = target.add_constant(source.tensor);
  copy_description(source, *copy);
  return values_[&source] = copy;
}

Node& Copier::copy(const Node& node) { return copy_node(node, target_); }

Node& Copier::copy_node(const Node& node, Graph& target) {
  std::vector<Value*> inputs;
  for (Value* input : node.inputs()) inputs.push_back((*this)[input]);
  Node& copy = target.add_node(node, inputs, node.output_count());
  copy.name = node.name;
  copy.placement = node.placement;
  copy.origins = node.origins;
  copy.unparsed = node.unparsed;
  for (const Subgraph& inner : node.subgraphs()) {
    copy_graph(*inner.graph, copy.add_subgraph(inner.attribute, inner.in_list));
  }
  for (size_t index = 0; index < node.output_count(); ++index) {
    copy_description(*node.output(index), *copy.output(index));
    values_[node.output(index)] = copy.output(index);
  }
  for (const Node* earlier : node.runs_after()) {
    if (const auto found = constrained_.find(earlier); found != constrained_.end())
      copy.run_after(*found->second);
  }
  if (!node.runs_before().empty()) constrained_[&node] = &copy;
  return copy;
}

void Copier::copy_graph(const Graph& source, Graph& target) {
  target.name = source.name;
  target.unparsed = source.unparsed;
  const std::vector<Value*> inputs = source.inputs();
  for (size_t index = 0; index < inputs.size(); ++index) {
    Value* input = target.add_input(source.input_ports()[index]);
    copy_description(*inputs[index], *input);
    values_[inputs[index]] = input;
  }
  for (const Value* constant : source.constants()) copy_constant(*constant, target);
  for (const Node* node : source.nodes()) copy_node(*node, target);
  for (size_t index = 0; index < source.outputs().size(); ++index) {
    target.add_output(source.output_ports()[index], (*this)[source.outputs()[index]]);
  }
}

Function clone(const Function& f) {
  Function copy{f.domain, f.name, f.overload, f.opsets, f.attribute_names, f.attribute_defaults};
  copy.unparsed = f.unparsed;
  Copier(*copy.body).copy_whole(*f.body);
  return copy;
}

Module clone(const Module& module) {
  Module copy;
  Copier(*copy.graph).copy_whole(*module.graph);
  for (const Function& function : module.functions) copy.functions.push_back(clone(function));
  copy.opsets = module.opsets;
  copy.ir_version = module.ir_version;
  copy.unparsed = module.unparsed;
  copy.has_external_data = module.has_external_data;
  return copy;
}

Extract extract(std::span<Node* const> nodes) {
  Boundary boundary = boundary_of(nodes);
  Extract result{std::make_unique<Graph>(), std::move(boundary.inputs), std::move(boundary.outputs)};
  Copier copier(*result.graph);
  const std::unordered_set<const Value*> reusable = reusable_inputs(nodes);
  for (const Value* source : result.inputs) {
    Value* input = result.graph->add_input(
        {.name = source->name, .declared = *source, .is_reusable = reusable.contains(source)});
    input->set_facts(*source);
    copier.bind(source, input);
  }
  for (const Node* node : nodes) copier.copy(*node);
  for (Value* output : result.outputs) result.graph->add_output({output->name, *output}, copier[output]);
  return result;
}

}  // namespace skewline
