#pragma once

#include <vector>

#include "autodiff/turns.h"
#include "base/function_ref.h"

namespace skewline::train {

/// Puts a forward graph in the order of its layers, and makes the number of each node's layer its only
/// origin, which rewrites then carry along. Layers are what the outliner finds, or else runs of equal length.
/// Returns how many there are.
int number_layers(Graph& graph, const CostModel& costs);

/// Stands for a segment whose activations are kept.
inline constexpr int kKept = -1;

/// Makes the backward pass read clones of the forward nodes of each segment, in place of their results.
/// `segment_of(layer, stage)` divides the forward pass. What one segment hands to another is a checkpoint,
/// and is kept. So are random numbers that have no key.
void recompute(Graph& graph, const Passes& passes, FunctionRef<int(int layer, int stage)> segment_of);

}  // namespace skewline::train
