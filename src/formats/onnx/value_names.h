#pragma once

#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "ir/graph.h"

namespace skewline {

/// Names the values of a graph for a file: uniquely wherever they can be seen, with inputs and outputs under
/// the names of their ports, and the rest as they wish if that is free. A subgraph's names last as long as
/// this object, so that its siblings may use them again.
class ValueNames {
 public:
  /// `outer` is null unless the graph is nested.
  ValueNames(const Graph& graph, const ValueNames* outer);

  /// Empty for null, and for an omitted output.
  const std::string& operator[](const Value* value) const;

  /// Where this differs from the name of the output's value, an Identity must join the two.
  const std::string& output(size_t index) const { return outputs_[index]; }

  /// Whether a value of this graph, or of one around it, has the name.
  bool is_taken(const std::string& name) const;

 private:
  std::string claim(const std::string& wish);

  const Graph& graph_;
  const ValueNames* outer_;
  std::unordered_map<const Value*, std::string> names_;
  std::unordered_set<std::string> taken_;
  std::unordered_map<std::string, int> suffixes_;
  std::vector<std::string> outputs_;
};

}  // namespace skewline
