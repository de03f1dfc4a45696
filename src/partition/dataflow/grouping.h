#pragma once

#include <vector>

#include "partition/dataflow/dataflow.h"

namespace skewline {

/// Groups nodes of equal key, and returns each node's group. Groups are numbered in an order that can be run,
/// so they never form a cycle. For two keys and no early input their number is the least possible. Nodes that
/// must stay together have one key.
std::vector<int> group_by_key(const Dataflow& flow, const std::vector<int>& keys);

}  // namespace skewline
