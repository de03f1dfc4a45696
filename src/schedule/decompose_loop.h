#pragma once

#include <unordered_map>

#include "ir/graph.h"
#include "schedule/schedule.h"

namespace skewline {

/// The nodes of a loop's body that are not plain work.
using Roles = std::unordered_map<const Node*, Role>;

/// Where ordering constraints hold the instances to their positions.
struct Pinning {
  bool prologue = true;
  bool loop = true;
  bool epilogue = true;
};

/// Replaces a Loop by a prologue, a loop that is skewed as the model says, and an epilogue. A node's stage is
/// that of its placement. An If keeps the loop as it was for trip counts up to the unroll factor.
///
/// The loop has a trip count, which may be known only at run time, and no condition. Its body may read the
/// iteration number. Throws if a dependency does not fit the schedule.
void decompose_loop(Node& loop, const Roles& roles, const UnrollModel& model, Pinning pinning = {});

}  // namespace skewline
