#pragma once

#include "ir/module.h"
#include "ops/cost.h"
#include "outline/function_names.h"
#include "outline/scores.h"

namespace skewline {

struct OutlineCriteria {
  /// What a function must be worth in all its calls. A heavy node is worth 1000, and any other 0.1.
  double threshold = 1;
  ScoreWindows score = score_by_value;
};

/// Turns what repeats, in the main graph and its subgraphs, into local functions. None spans a change of
/// placement. The module has its facts; `costs` tells the sizes of tensors.
void outline(Module& module, const CostModel& costs, const OutlineCriteria& options = {});

/// A node, or instances of one layer that follow each other.
struct Stretch {
  std::string name;
  std::vector<Instance> instances;
};

/// The graph's nodes as a reader wants to see them, whatever their constants. Their positions change.
std::vector<Stretch> fold_layers(Graph& graph, const CostModel& costs);

}  // namespace skewline
