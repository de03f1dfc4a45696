#pragma once

#include <unordered_set>
#include <vector>

#include "ir/module.h"

namespace skewline {

/// For each node of the main graph, whether it gives the same results every time.
std::vector<bool> repeatable_nodes(const Module& module);

/// The constant work of the main graph, by node.
class ConstantNodes {
 public:
  explicit ConstantNodes(const Module& module);

  bool contains(const Node* node) const { return nodes_.contains(node); }
  /// Whether the value is a constant, or made from constants alone.
  bool is_fixed(const Value* value) const { return value->is_constant() || contains(value->producer()); }
  /// The graph's other nodes.
  std::vector<Node*> others;

 private:
  std::unordered_set<const Node*> nodes_;
};

}  // namespace skewline
