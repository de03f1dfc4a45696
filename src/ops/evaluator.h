#pragma once

#include <functional>
#include <vector>

#include "ir/graph.h"

namespace skewline {

/// Runs single nodes for constant folding. The backends implement it.
class Evaluator {
 public:
  /// Takes the node's inputs, with no tensor for an omitted one, and returns all its outputs. Throws where
  /// the node would fail at run time.
  using Computation = std::function<std::vector<Tensor>(const std::vector<Tensor>& inputs)>;

  virtual ~Evaluator() = default;

  /// The result outlives both the node and the evaluator. Throws if no backend runs the node.
  virtual Computation prepare(const Node& node) const = 0;
};

}  // namespace skewline
