#pragma once

#include <unordered_set>
#include <vector>

#include "ir/graph.h"
#include "ops/cost.h"

// With F stages a micro-batch takes 2F - 1 turns: the forward passes in order, of which the last goes
// straight on into its backward pass, and then the other backward passes in reverse.
namespace skewline::train {

/// The order in which the stages take their turns.
enum class Pipeline : uint8_t { OneForwardOneBackward, Interleaved, ZeroBubble };

/// What tells the forward pass of a graph from its backward pass.
struct Passes {
  int stages = 1;
  /// The first so many outputs are those of the forward pass.
  size_t forward_outputs = 1;
  /// The input that all gradients start from.
  size_t seed = 0;
  Pipeline pipeline = Pipeline::OneForwardOneBackward;

  int turns() const { return 2 * stages - 1; }
  int backward_turn(int stage) const { return turns() - 1 - stage; }
  int stage_of_turn(int turn) const { return std::min(turn, backward_turn(turn)); }
  /// How many micro-batches a stage has begun and not ended: the fewest that keep all later stages busy.
  int stash_depth(int stage) const { return stages - stage; }
};

/// Sorts the graph: the forward pass, and then the backward pass, in which whatever needs no gradient waits
/// until it is needed. Returns the number of forward nodes. Every node has a stage.
size_t order_passes(Graph& graph, const Passes& passes);

/// The same, and returns the nodes of each turn.
std::vector<std::vector<Node*>> divide_into_turns(Graph& graph, const Passes& passes);

/// The backward nodes that the pipeline puts off. With zero bubble, those are all that no earlier stage waits
/// for, which leaves the first stage nothing to take apart. The graph is sorted.
std::unordered_set<const Node*> find_deferred_nodes(const Graph& graph, const Passes& passes);

/// The most that each stage's activations take at any time, with so many micro-batches in a step.
std::vector<double> activation_bytes(Graph& graph, const Passes& passes, const CostModel& costs,
                                     int64_t micro_batches);

}  // namespace skewline::train
