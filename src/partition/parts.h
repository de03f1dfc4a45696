#pragma once

#include <span>
#include <unordered_map>
#include <vector>

#include "base/function_ref.h"
#include "ir/graph.h"
#include "ops/cost.h"
#include "partition/dataflow/dataflow.h"

// The graph's side of grouping and balancing.
namespace skewline {

/// Nodes that one backend runs together, in an order that can be run.
using Part = std::vector<Node*>;

/// Some nodes of one graph as a dataflow, numbered by their places in the list.
class GraphFlow {
 public:
  /// `nodes` are in an order that can be run. An operand that comes from none of them is an input, or a
  /// weight if it is a constant. The ends of a value of unknown type stay together, since a part must declare
  /// its inputs.
  GraphFlow(std::span<Node* const> nodes, const CostModel& costs);

  int tensor_of(Value* value);
  int add_tensor(Dataflow::Tensor tensor, Value* value);

  Dataflow flow;
  /// By tensor. Null for one that stands for an ordering constraint, or for the weights inside a node.
  std::vector<Value*> values;

 private:
  const CostModel& costs_;
  std::unordered_map<const Node*, int> places_;
  std::unordered_map<const Value*, int> tensors_;
};

/// The bytes of the constants in a graph and in those nested in it.
double constant_bytes(Graph& graph);

/// Groups `nodes`, which are in an order that can be run, by their backend. A part also ends where
/// `needs_cut(reader, slot)` says that an input must come from an earlier one.
std::vector<Part> group_by_backend(std::span<Node* const> nodes,
                                   FunctionRef<bool(const Node&, size_t)> needs_cut);

}  // namespace skewline
