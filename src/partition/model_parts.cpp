#include "partition/model_parts.h"

#include <algorithm>
#include <set>

#include "base/text.h"
#include "formats/onnx/value_names.h"
#include "ir/copy.h"
#include "ops/calls.h"
#include "ops/infer.h"
#include "partition/constant_nodes.h"
#include "partition/device_judge.h"

namespace skewline {
namespace {

std::vector<Value*> results_of(const Graph& graph) {
  std::vector<Value*> results;
  for (const Node* node : graph.nodes())
    std::ranges::copy_if(node->outputs(), std::back_inserter(results), &Value::is_used);
  return results;
}

void infer_through_calls(Module& module) {
  Module flat = clone(module);
  const std::vector<Value*> twins = results_of(*flat.graph);
  flat.graph->clear_outputs();
  for (Value* twin : twins) flat.graph->add_output({}, twin);
  inline_functions(flat);
  check_and_infer(flat);
  size_t index = 0;
  for (Value* result : results_of(*module.graph)) {
    if (const Type& type = *flat.graph->outputs()[index++]; type.is_known())
      static_cast<Type&>(*result) = type;
  }
}

/// What the file says of the rank of a node's result, or -1.
int declared_rank(const Node& node, size_t index) {
  if (const auto& declared = node.output(index)->declared; declared && declared->shape)
    return declared->rank();
  if (node.is("If")) {
    const auto rank_in = [&](const char* branch) {
      return node.subgraph(branch)->output_ports()[index].declared.rank();
    };
    return rank_in("then_branch") == rank_in("else_branch") ? rank_in("then_branch") : -1;
  }
  if (!node.is("Loop") && !node.is("Scan")) return -1;
  const int64_t carried =
      std::ssize(node.inputs()) - (node.is("Loop") ? 2 : node.attributes.integer("num_scan_inputs", 0));
  const int rank = node.subgraph("body")->output_ports()[index + (node.is("Loop") ? 1 : 0)].declared.rank();
  return rank < 0 || std::cmp_less(index, carried) ? rank : rank + 1;
}

/// ONNX's checker wants a rank for a part's inputs, and where inference has none the file's is seldom wrong.
void trust_declared_ranks(const Graph& graph) {
  bool has_changed = false;
  for (Node* node : graph.nodes()) {
    if (has_changed && !node->opaque) update_facts(*node);
    for (size_t index = 0; index < node->output_count(); ++index) {
      Value& result = *node->output(index);
      const int rank = result.is_tensor() && !result.shape ? declared_rank(*node, index) : -1;
      if (rank < 0) continue;
      std::generate_n(std::back_inserter(result.shape.emplace()), rank, Dim::anonymous);
      has_changed = true;
    }
  }
}

}  // namespace

void tidy_for_splitting(Module& module) {
  Graph& graph = *module.graph;
  const std::vector<Node*> nodes = graph.nodes();
  for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
    if (!(*node)->is_used()) graph.erase(**node);
  }
  graph.sort();
  const ValueNames names(graph, nullptr);
  for (Value* result : results_of(graph)) result->name = names[result];
  if (!module.functions.empty()) infer_through_calls(module);
  trust_declared_ranks(graph);
}

ModelParts::ModelParts(const Module& module, const CostModel& costs)
    : module_(module),
      functions_(module),
      all_(module.graph->nodes()),
      graph_(all_, costs),
      work_(whole_flow(), repeatable_nodes(module)),
      others_(nodes_numbered(work_.others())) {
  flow() = work_.remainder();
  // A part holds the default of an input as it does a weight, but work on it is not constant.
  for (size_t index = 0; index < interface_.inputs.size(); ++index) {
    const Port& port = module.graph->input_ports()[index];
    if (!port.fallback) continue;
    Dataflow::Tensor& tensor = flow().tensors[interface_.inputs[index]];
    tensor.is_weight = true;
    tensor.bytes = static_cast<double>(port.fallback.byte_size());
  }
}

Dataflow ModelParts::whole_flow() {
  for (Value* output : module_.graph->outputs()) {
    const int tensor = interface_.outputs.emplace_back(graph_.tensor_of(output));
    flow().tensors[tensor].is_output = true;
  }
  for (Value* input : module_.graph->inputs()) interface_.inputs.push_back(graph_.tensor_of(input));
  std::unordered_map<const Function*, int> function_weights;
  for (size_t index = 0; index < all_.size(); ++index) {
    Dataflow::Node& node = flow().nodes[index];
    node.name = all_[index]->name.empty() ? all_[index]->output()->name : all_[index]->name;
    node.op = qualified_type(*all_[index]);
    for (const Function* function : functions_behind({all_[index]})) {
      const auto [entry, is_new] = function_weights.try_emplace(function);
      if (is_new)
        entry->second =
            graph_.add_tensor({.bytes = constant_bytes(*function->body), .is_weight = true}, nullptr);
      node.inputs.push_back(entry->second);
    }
  }
  for (size_t index = 0; index < graph_.values.size(); ++index) {
    if (const Value* value = graph_.values[index]) flow().tensors[index].name = value->name;
  }
  return std::move(flow());
}

bool ModelParts::is_fixed(const Value* value) const {
  return value->is_constant() ||
         (value->producer() && work_.contains(static_cast<int>(value->producer()->position)));
}

std::vector<Node*> ModelParts::nodes_numbered(const std::vector<int>& numbers) const {
  std::vector<Node*> nodes;
  for (const int number : numbers) nodes.push_back(all_[number]);
  return nodes;
}

std::vector<const Function*> ModelParts::functions_behind(const std::vector<Node*>& nodes) const {
  if (module_.functions.empty()) return {};
  std::set<const Function*> found;  // all are in one vector, so this is the module's order
  std::vector<const Node*> pending(nodes.begin(), nodes.end());
  while (!pending.empty()) {
    const Node& node = *pending.back();
    pending.pop_back();
    for (const Subgraph& inner : node.subgraphs())
      std::ranges::copy(inner.graph->nodes(), std::back_inserter(pending));
    if (const Function* callee = functions_.callee(node); callee && found.insert(callee).second)
      std::ranges::copy(callee->body->nodes(), std::back_inserter(pending));
  }
  return {found.begin(), found.end()};
}

std::vector<Node*> ModelParts::members_of(const Partition::Group& group, bool is_last) const {
  return nodes_numbered(work_.contents_of(group, is_last, interface_).nodes);
}

Module ModelParts::extract(const Partition::Group& group, bool is_last) const {
  const Graph& source = *module_.graph;
  const PartContents contents = work_.contents_of(group, is_last, interface_);
  const auto& [inputs, outputs] = contents.interface;
  const std::vector<Node*> members = nodes_numbered(contents.nodes);
  Module part{.opsets = module_.opsets,
              .ir_version = module_.ir_version,
              .unparsed = module_.unparsed,
              .has_external_data = module_.has_external_data};
  for (const Function* function : functions_behind(members)) part.functions.push_back(clone(*function));
  Graph& graph = *part.graph;
  graph.name = source.name;
  graph.unparsed = source.unparsed;
  Copier copier(graph);
  // The model's own inputs and outputs keep their ports.
  auto next_input = inputs.begin();
  for (size_t index = 0; index < interface_.inputs.size() && next_input != inputs.end(); ++index) {
    if (interface_.inputs[index] == *next_input)
      copier.bind(value_of(*next_input++), graph.add_input(source.input_ports()[index]));
  }
  for (const int tensor : std::span(next_input, inputs.end())) {
    if (const Value* value = value_of(tensor)) copier.bind(value, graph.add_input({value->name, *value}));
  }
  for (const Node* member : members) copier.copy(*member);

  std::unordered_set<int> unlisted(outputs.begin(), outputs.end());
  std::unordered_set<std::string> names;
  for (size_t index = 0; index < interface_.outputs.size(); ++index) {
    if (unlisted.contains(interface_.outputs[index]) &&
        names.insert(source.output_ports()[index].name).second)
      graph.add_output(source.output_ports()[index], copier[source.outputs()[index]]);
  }
  for (const int tensor : interface_.outputs) unlisted.erase(tensor);
  for (const int tensor : outputs) {
    if (Value* value = graph_.values[tensor]; value && unlisted.contains(tensor))
      graph.add_output({value->name, *value}, copier[value]);
  }
  return part;
}

Connections::Model interface_of(const Graph& graph, std::string file) {
  Connections::Model model{std::move(file), {}, {}};
  for (const Port& port : graph.input_ports()) {
    if (!port.fallback) model.inputs.push_back(port.name);
  }
  for (const Port& port : graph.output_ports()) model.outputs.push_back(port.name);
  return model;
}

}  // namespace skewline
