#pragma once

#include <string>
#include <vector>

#include "ir/graph.h"

namespace skewline {

inline Type without_shape(const Type& type) { return {type.dtype, std::nullopt, type.container}; }

/// Adds the plumbing of loops to a graph, in the spelling of one opset.
class NodeMaker {
 public:
  NodeMaker(Graph& graph, int opset) : graph_(graph), opset_(opset) {}

  /// Its result's facts are left unknown.
  Value* op(std::string type, const std::vector<Value*>& inputs, Attributes attributes = {});
  /// Of rank 0.
  Value* integer(int64_t value);
  Value* copy(Value* value);
  Value* with_leading_axis(Value* value);
  /// A Loop whose body has its first two inputs and its first output. The caller adds the others.
  Node& loop(Value* trips, const std::vector<Value*>& states, size_t scan_outputs);
  void output(Value* value, const Type& declared) { graph_.add_output({value->name, declared}, value); }

 private:
  Graph& graph_;
  int opset_;
};

}  // namespace skewline
