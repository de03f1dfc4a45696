#pragma once

#include <vector>

#include "ir/graph.h"

namespace skewline {

/// Whether the node is a convolution, a product, a norm or a recurrent layer, or holds other nodes.
bool is_heavy(const Node& node);

/// An order that can be run, in which each layer's nodes are together and in the same order. It follows from
/// the dataflow alone. The graph is sorted, and `ids` holds each node's equivalence id by its position.
std::vector<Node*> canonical_order(const Graph& graph, const std::vector<int>& ids);

}  // namespace skewline
