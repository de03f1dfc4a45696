#pragma once

#include <vector>

#include "ir/graph.h"

// Cuts a graph where planning must wait for data.
namespace skewline::cpu {

/// A node in a branch runs only if the condition of that If is as `wanted`.
struct Guard {
  const Value* condition;
  bool wanted;
};

/// Those of the branches around a node, up to `graph`. The outermost comes first.
std::vector<Guard> guards_of(const Node& node, const Graph& graph);

/// An If stands after the nodes of its branches, and only passes on the results of one. So it reads those of
/// its first branch, and then those of its second. Any other node reads its operands.
std::vector<Value*> values_read(const Node& node);

/// The inputs whose elements decide a shape, of the node or of one that is fused into it.
std::vector<const Value*> shape_operands(const Node& node);

/// Nodes that are planned together, once the shapes of its inputs and the elements of a few are known. A
/// dynamic node is a region by itself, and is not planned.
struct Region {
  const Graph* graph;
  /// With the nodes of branches, at any depth, in an order that can be run.
  std::vector<Node*> nodes{};
  /// Constants are not among them. One that comes from a branch is missing if that was not taken.
  std::vector<const Value*> inputs{};
  /// The results that later regions read, or that leave the graph.
  std::vector<const Value*> outputs{};
  /// The inputs that it may write over, and the outputs whose memory it may use again.
  std::vector<const Value*> reusable{};
  /// Whether it is one node, which takes the sizes of its results from data.
  bool is_shaped_by_data = false;
};

std::vector<Region> cut_into_regions(const Graph& graph);

}  // namespace skewline::cpu
