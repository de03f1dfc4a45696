#pragma once

#include <span>
#include <vector>

#include "ir/graph.h"
#include "ops/cost.h"

// The graph's side of grouping and balancing.
namespace skewline {

/// Nodes that one backend runs together, in an order that can be run.
using Part = std::vector<Node*>;

/// Groups `nodes`, which are in an order that can be run, by their backend. A part also ends where
/// `needs_cut(reader, slot)` says that an input must come from an earlier one.
std::vector<Part> group_by_backend(std::span<Node* const> nodes,
                                   FunctionRef<bool(const Node&, size_t)> needs_cut);

/// Sets each node's stage, so that the slowest stage is as fast as the graph's order allows. There is one
/// stage for each relative speed, and none is empty. False, with nothing set, if there are too few places to
/// cut.
bool assign_stages(const Graph& graph, const CostModel& costs, const std::vector<double>& speeds);

}  // namespace skewline
