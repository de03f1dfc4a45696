#pragma once

#include <span>
#include <vector>

#include "backends/cpu/vector/map.h"
#include "ir/graph.h"

namespace skewline::cpu {

/// One loop over elements.
struct ElementOp {
  MapFunction function;
  /// Null stands for the result of the loop before.
  std::vector<const Value*> operands;
  std::array<float, 2> parameters{};
};

/// The loops that compute an elementwise node, the last giving its result. Empty if it has none.
std::vector<ElementOp> element_ops_for(const Node& node);

/// One loop for the first `count` nodes, where they are a Mul, an Add and perhaps a clamp that only feed one
/// another. It rounds as they do.
struct MergedOp {
  ElementOp op;
  size_t count;
};
std::optional<MergedOp> merged_op_for(std::span<const Node* const> nodes);

/// The bounds of a Relu, or of a float32 Clip that has constant ones.
std::optional<std::array<float, 2>> clamp_bounds(const Node& node);

/// The operators that have loops for some element type.
std::vector<std::string_view> elementwise_types();

}  // namespace skewline::cpu
