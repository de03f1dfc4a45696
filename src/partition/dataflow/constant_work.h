#pragma once

#include <vector>

#include "partition/dataflow/partition.h"

namespace skewline {

/// Tensors of a dataflow, in the order in which callers see them.
struct Interface {
  std::vector<int> inputs;
  std::vector<int> outputs;
};

/// What a part needs to stand alone, by the numbers of the whole dataflow.
struct PartContents {
  /// Ascending, with the constant work among them.
  std::vector<int> nodes;
  /// Each list has the model's own tensors first, in the model's order, and then those that cross a cut.
  Interface interface;
};

/// The nodes that depend only on weights. No part owns them: each that needs one gets a copy.
class ConstantWork {
 public:
  /// The nodes are in an order that can be run. One that is not repeatable, such as a random one, is never
  /// copied.
  ConstantWork(Dataflow whole, const std::vector<bool>& is_repeatable);

  bool contains(int node) const { return node != Dataflow::kNone && places_[node] == Dataflow::kNone; }
  /// The nodes of it that these tensors need, ascending.
  std::vector<int> behind(std::vector<int> tensors) const;

  /// The nodes that are not among it, ascending.
  const std::vector<int>& others() const { return others_; }
  /// What there is to place: the others, numbered by their places among those. Tensors keep their numbers. In
  /// place of a result of constant work, a node is charged for the weights behind that.
  Dataflow remainder() const;

  /// `group` is of a partition of the remainder. The last part also gives the outputs that no other makes.
  PartContents contents_of(const Partition::Group& group, bool is_last, const Interface& model) const;

 private:
  Dataflow whole_;
  std::vector<int> others_;
  /// By node: its place among the others, or kNone.
  std::vector<int> places_;
};

}  // namespace skewline
