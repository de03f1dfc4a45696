#include "ir/boundary.h"

#include <algorithm>
#include <unordered_set>

namespace skewline {

Boundary boundary_of(std::span<Node* const> nodes) {
  Boundary boundary;
  const std::unordered_set<const Node*> inside(nodes.begin(), nodes.end());
  std::unordered_set<const Value*> entered;
  for (const Node* node : nodes) {
    for (Value* operand : node->operands()) {
      if (!operand->is_constant() && !inside.contains(operand->producer()) && entered.insert(operand).second)
        boundary.inputs.push_back(operand);
    }
    const auto is_outside = [&](const Use& use) {
      return !inside.contains(node->graph().holder_of(use.node));
    };
    for (Value* output : node->outputs()) {
      if (std::ranges::any_of(output->uses(), is_outside)) boundary.outputs.push_back(output);
    }
  }
  return boundary;
}

}  // namespace skewline
