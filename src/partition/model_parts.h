#pragma once

#include "formats/connections.h"
#include "partition/constant_work.h"
#include "partition/dataflow/partition.h"
#include "partition/parts.h"

namespace skewline {

/// Erases the nodes of the main graph that no output needs, gives each value the name that it would have in a
/// file, and finds the types of what functions return.
void tidy_for_splitting(Module& module);

/// A tidied model as a dataflow, and its groups as models that stand alone.
class ModelParts {
 public:
  ModelParts(const Module& module, const CostModel& costs);

  /// By their numbers in the dataflow. Constant work is not among them.
  const std::vector<Node*>& nodes() const { return work_.others; }
  Dataflow& flow() { return graph_.flow; }
  GraphFlow& graph_flow() { return graph_; }
  bool is_fixed(const Value* value) const { return work_.is_fixed(value); }
  /// May be null.
  const Value* value_of(int tensor) const { return graph_.values[tensor]; }

  /// A group's nodes, with the constant work that they need. The last part also gives the outputs that no
  /// node of the dataflow makes.
  std::vector<Node*> members_of(const Partition::Group& group, bool is_last) const;
  Module extract(const Partition::Group& group, bool is_last) const;

 private:
  void add_weights_behind(int node);
  std::vector<const Function*> functions_behind(const std::vector<Node*>& nodes) const;

  const Module& module_;
  FunctionIndex functions_;
  ConstantWork work_;
  GraphFlow graph_;
  std::unordered_map<const Function*, int> function_weights_;
};

/// The inputs that a request must have, and the outputs.
Connections::Model interface_of(const Graph& graph, std::string file);

}  // namespace skewline
