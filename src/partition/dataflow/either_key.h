#pragma once

#include <vector>

#include "partition/dataflow/dataflow.h"

namespace skewline {

/// For a node that may have either of two keys.
inline constexpr int kEitherKey = -1;

/// Gives the key 0 or 1 to each node that may have either, so that `group_by_key` finds the fewest groups. A
/// node gets the key that is not `preferred` only where the other would cost a group. The nodes are in an
/// order that can be run, and none must stay together.
std::vector<int> settle_keys(const Dataflow& flow, const std::vector<int>& keys, int preferred);

}  // namespace skewline
