#pragma once

#include <unordered_set>
#include <vector>

#include "ir/module.h"

namespace skewline {

/// The nodes of the main graph that depend only on constants. No part owns them: each that needs one gets a
/// copy.
class ConstantWork {
 public:
  explicit ConstantWork(const Module& module);

  bool contains(const Node* node) const { return nodes_.contains(node); }
  /// Whether the value is a constant, or made from constants alone.
  bool is_fixed(const Value* value) const { return value->is_constant() || contains(value->producer()); }
  /// The nodes that these values need, in the graph's order.
  std::vector<Node*> behind(std::vector<Value*> values) const;
  /// The graph's other nodes.
  std::vector<Node*> others;

 private:
  std::unordered_set<const Node*> nodes_;
};

}  // namespace skewline
