#pragma once

#include <unordered_set>

#include "ir/graph.h"

namespace skewline {

/// Lets the inputs' sizes of one name differ, as other runtimes do, so that nothing that is written for those
/// relies on their being equal. The declarations stay. Run it before inference.
inline void detach_named_sizes(Graph& graph) {
  std::unordered_set<std::string> seen;
  for (Value* input : graph.inputs()) {
    for (int axis = 0; axis < input->rank(); ++axis) {
      const std::string* name = input->dim(axis).name();
      if (name && !seen.insert(*name).second) (*input->shape)[axis] = Dim::anonymous();
    }
  }
}

}  // namespace skewline
