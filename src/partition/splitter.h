#pragma once

#include "partition/assignment.h"
#include "partition/dataflow/partition.h"
#include "skewline/split.h"

namespace skewline {

/// Throws an OptionError if two contradict each other.
void check_options(const SplitOptions& options);

/// Infinite if there is no limit.
double max_weight_bytes(const SplitOptions& options);

/// Divides by cuts or into stages, then by backend, and then by weights. Where it moves a node to another
/// backend, or sees cause for a warning, it says so in `assignment`. The nodes of `flow` are in an order that
/// can be run.
Partition split_dataflow(const Dataflow& flow, Assignment& assignment, const SplitOptions& options);

}  // namespace skewline
