#pragma once

#include "formats/connections.h"
#include "ir/module.h"
#include "partition/dataflow/constant_work.h"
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
  const std::vector<Node*>& nodes() const { return others_; }
  const ConstantWork& constant_work() const { return work_; }
  Dataflow& flow() { return graph_.flow; }
  GraphFlow& graph_flow() { return graph_; }
  /// Whether the value is a constant, or made from constants alone.
  bool is_fixed(const Value* value) const;
  /// May be null.
  const Value* value_of(int tensor) const { return graph_.values[tensor]; }

  /// A group's nodes, with the constant work that they need. The last part also gives the outputs that no
  /// node of the dataflow makes.
  std::vector<Node*> members_of(const Partition::Group& group, bool is_last) const;
  Module extract(const Partition::Group& group, bool is_last) const;

 private:
  /// Completes the dataflow of all nodes, and hands it over.
  Dataflow whole_flow();
  std::vector<const Function*> functions_behind(const std::vector<Node*>& nodes) const;
  std::vector<Node*> nodes_numbered(const std::vector<int>& numbers) const;

  const Module& module_;
  FunctionIndex functions_;
  std::vector<Node*> all_;
  GraphFlow graph_;
  Interface interface_;
  ConstantWork work_;
  std::vector<Node*> others_;
};

/// The inputs that a request must have, and the outputs.
Connections::Model interface_of(const Graph& graph, std::string file);

}  // namespace skewline
