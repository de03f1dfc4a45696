#pragma once

#include <unordered_map>

#include "ir/module.h"

namespace skewline {

/// Copies nodes into a graph, and remembers what stands for each source value there.
class Copier {
 public:
  explicit Copier(Graph& target) : target_(target) {}

  /// `copy` may be null, for an omitted input.
  void bind(const Value* source, Value* copy) { values_[source] = copy; }
  bool is_bound(const Value* source) const { return values_.contains(source); }

  /// A constant is copied when it is first asked for. Any other value that is not bound stands for itself.
  Value* operator[](Value* source);

  /// Adds an input that stands for `source`, with all that is known of it.
  Value* add_input_for(const Value* source);

  /// With its subgraphs, and its ordering constraints on the nodes copied before it.
  Node& copy(const Node& node);

  /// Inputs, constants, nodes and outputs.
  void copy_whole(const Graph& source) { copy_graph(source, target_); }

 private:
  Node& copy_node(const Node& node, Graph& target);
  void copy_graph(const Graph& source, Graph& target);
  Value* copy_constant(const Value& source, Graph& target);

  Graph& target_;
  std::unordered_map<const Value*, Value*> values_;
  std::unordered_map<const Node*, Node*> constrained_;
};

/// Shares the weights, and nothing else.
Module clone(const Module& module);
Function clone(const Function& function);

/// A graph that stands alone and does the work of some nodes of another.
struct Extract {
  std::unique_ptr<Graph> graph;
  /// The source's values that its inputs and outputs stand for.
  std::vector<Value*> inputs;
  std::vector<Value*> outputs;
};

/// `nodes` are in an order that can be run. Constants are copied, never passed. The outputs are the results
/// that anything else reads.
Extract extract(std::span<Node* const> nodes);

}  // namespace skewline
