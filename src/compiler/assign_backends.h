#pragma once

#include <array>
#include <span>

#include "backends/backend.h"
#include "ops/cost.h"
#include "partition/parts.h"
#include "skewline/session.h"

namespace skewline {

/// In order of preference. A node's placement holds an index into this. The last runs anything.
std::span<const Backend* const> backends();

void fall_back(const std::vector<Node*>& nodes);
bool falls_back(const Node* node);
/// For a node that does.
std::string why_it_falls_back(const Node& node, BackendChoice choice);

/// Gives each node of the main graph a backend. Throws, naming the operators, if `choice` allows none for
/// some.
void assign_backends(const Graph& graph, BackendChoice choice, const CostModel& costs);

/// The parts that `nodes` run as, in an order that can be run.
std::vector<Part> parts_of(std::span<Node* const> nodes);

}  // namespace skewline
