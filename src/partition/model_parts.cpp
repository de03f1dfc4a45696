#include "partition/model_parts.h"

#include <algorithm>
#include <set>

#include "base/text.h"
#include "formats/onnx/value_names.h"
#include "ir/copy.h"
#include "ops/calls.h"
#include "ops/infer.h"
#include "partition/device_fit.h"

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
    : module_(module), functions_(module), work_(module), graph_(work_.others, costs) {
  for (Value* output : module.graph->outputs()) flow().tensors[graph_.tensor_of(output)].is_output = true;
  for (int node = 0; node < std::ssize(nodes()); ++node) {
    const Node& source = *nodes()[node];
    flow().nodes[node].name = source.name.empty() ? source.output()->name : source.name;
    flow().nodes[node].op = qualified_type(source);
    add_weights_behind(node);
  }
  const std::vector<Value*> inputs = module.graph->inputs();
  for (size_t index = 0; index < inputs.size(); ++index) {
    const Port& port = module.graph->input_ports()[index];
    if (!port.fallback) continue;
    Dataflow::Tensor& tensor = flow().tensors[graph_.tensor_of(inputs[index])];
    tensor.is_weight = true;
    tensor.bytes = static_cast<double>(port.fallback.byte_size());
  }
  for (size_t index = 0; index < graph_.values.size(); ++index) {
    const Value* value = graph_.values[index];
    if (!value) continue;
    Dataflow::Tensor& tensor = flow().tensors[index];
    tensor.name = value->name;
    // What it is made from counts in its place.
    if (work_.contains(value->producer())) tensor = {.is_weight = true, .name = value->name};
  }
}

void ModelParts::add_weights_behind(int node) {
  std::vector<Node*> holders = work_.behind(nodes()[node]->operands());
  std::vector<int>& inputs = flow().nodes[node].inputs;
  for (const Node* holder : holders) {
    for (Value* operand : holder->operands()) inputs.push_back(graph_.tensor_of(operand));
  }
  holders.push_back(nodes()[node]);
  for (const Function* function : functions_behind(holders)) {
    const auto [entry, is_new] = function_weights_.try_emplace(function);
    if (is_new)
      entry->second =
          graph_.add_tensor({.bytes = constant_bytes(*function->body), .is_weight = true}, nullptr);
    inputs.push_back(entry->second);
  }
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
  std::vector<Value*> needed = is_last ? module_.graph->outputs() : std::vector<Value*>();
  for (const int node : group.nodes) std::ranges::copy(nodes()[node]->operands(), std::back_inserter(needed));
  std::vector<Node*> members = work_.behind(std::move(needed));
  for (const int node : group.nodes) members.push_back(nodes()[node]);
  std::ranges::sort(members, {}, &Node::position);
  return members;
}

Module ModelParts::extract(const Partition::Group& group, bool is_last) const {
  const Graph& source = *module_.graph;
  const std::vector<Node*> members = members_of(group, is_last);
  const std::unordered_set<const Node*> inside(members.begin(), members.end());
  std::unordered_set<const Value*> is_needed;
  for (const Node* member : members)
    std::ranges::copy(member->operands(), std::inserter(is_needed, is_needed.end()));
  std::vector<size_t> given;
  for (size_t index = 0; index < source.outputs().size(); ++index) {
    const Value* output = source.outputs()[index];
    const bool has_no_part = !output->producer() || work_.is_fixed(output);
    if (!(has_no_part ? is_last : inside.contains(output->producer()))) continue;
    given.push_back(index);
    is_needed.insert(output);
  }

  Module part{.opsets = module_.opsets,
              .ir_version = module_.ir_version,
              .unparsed = module_.unparsed,
              .has_external_data = module_.has_external_data};
  for (const Function* function : functions_behind(members)) part.functions.push_back(clone(*function));
  Graph& graph = *part.graph;
  graph.name = source.name;
  Copier copier(graph);
  const std::vector<Value*> inputs = source.inputs();
  for (size_t index = 0; index < inputs.size(); ++index) {
    if (is_needed.contains(inputs[index]))
      copier.bind(inputs[index], graph.add_input(source.input_ports()[index]));
  }
  for (const int tensor : group.inputs) {
    const Value* value = value_of(tensor);
    if (value && value->producer()) copier.bind(value, graph.add_input({value->name, *value}));
  }
  for (const Node* member : members) copier.copy(*member);

  std::unordered_set<std::string> names;
  for (const size_t index : given) {
    if (names.insert(source.output_ports()[index].name).second)
      graph.add_output(source.output_ports()[index], copier[source.outputs()[index]]);
  }
  for (const int tensor : group.outputs) {
    Value* value = graph_.values[tensor];
    if (value && names.insert(value->name).second) graph.add_output({value->name, *value}, copier[value]);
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
