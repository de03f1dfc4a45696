#pragma once

#include <vector>

#include "base/function_ref.h"
#include "partition/dataflow/dataflow.h"

namespace skewline {

/// Which backend each node has, and which nodes run together. It is a value: a copy can be tried and thrown
/// away. The dataflow must outlive it.
class Partition {
 public:
  struct Group {
    /// That of its first node, and after `merge_by_key` of all.
    int key = 0;
    /// Ascending.
    std::vector<int> nodes{};
    /// Tensors from the model's inputs and from other groups, in the order of their use. No weight is passed.
    std::vector<int> inputs{};
    /// Tensors that another group or the model needs.
    std::vector<int> outputs{};
  };

  /// All nodes have the default key, and are one group.
  explicit Partition(const Dataflow& flow, int default_key = 0);

  const Dataflow& flow() const { return *flow_; }
  int default_key() const { return default_key_; }
  int key_of(int node) const { return keys_[node]; }
  void set_key(int node, int key) { keys_[node] = key; }

  int group_count() const { return group_count_; }
  int group_of(int node) const { return group_of_[node]; }
  /// In an order that can be run.
  std::vector<Group> groups() const;

  /// Divides each group. `divide` gets its nodes as a dataflow of their own, and their numbers here. It
  /// returns each one's piece, and no edge may lead to a piece of a lower number.
  using Divide = FunctionRef<std::vector<int>(const Dataflow& own, const std::vector<int>& nodes)>;
  void divide(Divide divide);

  /// Divides each group into as few as there can be of one key each.
  void merge_by_key();

 private:
  std::vector<std::vector<int>> nodes_by_group() const;

  const Dataflow* flow_;
  int default_key_;
  std::vector<int> keys_;
  std::vector<int> group_of_;
  int group_count_;
};

}  // namespace skewline
