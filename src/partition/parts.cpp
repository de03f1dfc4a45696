#include "partition/parts.h"

#include "partition/dataflow/partition.h"

namespace skewline {

double constant_bytes(Graph& graph) {
  double bytes = 0;
  graph.for_each_graph([&](const Graph& inner) {
    for (const Value* constant : inner.constants())
      bytes += static_cast<double>(constant->tensor.byte_size());
  });
  return bytes;
}

GraphFlow::GraphFlow(std::span<Node* const> nodes, const CostModel& costs) : costs_(costs) {
  places_.reserve(nodes.size());
  tensors_.reserve(nodes.size());
  for (const Node* node : nodes) {
    const int place = static_cast<int>(flow.nodes.size());
    const Cost cost = costs.of(*node);
    Dataflow::Node entry{.cost = cost.seconds(), .flops = cost.flops, .is_guess = cost.is_guess};
    for (Value* operand : node->operands()) {
      const int producer = flow.tensors[entry.inputs.emplace_back(tensor_of(operand))].producer;
      if (!operand->is_known() && producer != Dataflow::kNone) flow.together.push_back({producer, place});
    }
    for (const Subgraph& inner : node->subgraphs())
      entry.inputs.push_back(add_tensor({.bytes = constant_bytes(*inner.graph), .is_weight = true}, nullptr));
    for (const Node* earlier : node->runs_after()) {
      if (const auto found = places_.find(earlier); found != places_.end())
        entry.inputs.push_back(add_tensor({.producer = found->second}, nullptr));
    }
    flow.nodes.push_back(std::move(entry));
    places_[node] = place;
  }
}

int GraphFlow::add_tensor(Dataflow::Tensor tensor, Value* value) {
  values.push_back(value);
  return flow.add(std::move(tensor));
}

int GraphFlow::tensor_of(Value* value) {
  const auto [entry, is_new] = tensors_.try_emplace(value);
  if (!is_new) return entry->second;
  const auto producer = places_.find(value->producer());
  const double bytes =
      value->is_constant() ? static_cast<double>(value->tensor.byte_size()) : costs_.bytes(*value);
  return entry->second =
             add_tensor({.producer = producer == places_.end() ? Dataflow::kNone : producer->second,
                         .bytes = bytes,
                         .transfer = Cost{.bytes = bytes}.seconds(),
                         .is_weight = value->is_constant(),
                         .is_guess = !costs_.knows_size_of(*value)},
                        value);
}

std::vector<Part> group_by_backend(std::span<Node* const> nodes,
                                   FunctionRef<bool(const Node&, size_t)> needs_cut) {
  const CostModel costs({});
  GraphFlow graph(nodes, costs);
  // The caller sees to values of unknown type, by moving their ends to one backend.
  graph.flow.together.clear();
  Partition partition(graph.flow);
  for (int place = 0; place < std::ssize(nodes); ++place) {
    const Node& node = *nodes[place];
    partition.set_key(place, node.placement.backend);
    for (size_t slot = 0; slot < node.inputs().size(); ++slot) {
      if (node.input(slot) && needs_cut(node, slot))
        graph.flow.nodes[place].early_inputs.push_back(graph.tensor_of(node.input(slot)));
    }
  }
  partition.merge_by_key();
  std::vector<Part> parts(partition.group_count());
  for (int place = 0; place < std::ssize(nodes); ++place)
    parts[partition.group_of(place)].push_back(nodes[place]);
  return parts;
}

}  // namespace skewline
