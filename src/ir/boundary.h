#pragma once

#include "ir/graph.h"

namespace skewline {

/// The values that enter and leave some nodes of one graph, in the order in which those first touch them.
struct Boundary {
  /// Constants are not among these.
  std::vector<Value*> inputs;
  /// These are the results that anything else reads.
  std::vector<Value*> outputs;
};

/// `nodes` are in an order that can be run.
Boundary boundary_of(std::span<Node* const> nodes);

}  // namespace skewline
