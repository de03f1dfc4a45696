#pragma once

#include "ops/infer.h"

namespace skewline::ort {

/// Adds a standard node that stands in for some of the work of `model`.
inline Node& add_beside(const Node& model, Operator op, const std::vector<Value*>& inputs,
                        size_t output_count = 1) {
  Node& added = model.graph().add_node(std::move(op), inputs, output_count);
  added.placement = model.placement;
  added.position = model.position;
  update_facts(added);
  return added;
}

}  // namespace skewline::ort
