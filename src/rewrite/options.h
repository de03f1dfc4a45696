#pragma once

#include <cstddef>
#include <optional>

#include "ops/evaluator.h"

namespace skewline {

struct RewriteOptions {
  /// Without one, no constant is folded.
  const Evaluator* evaluator = nullptr;
  /// How many bytes of constants one rewrite may add. A file must not grow, but a session may.
  size_t max_growth = 0;
  /// The opset of new nodes, where they will never be written to a file. Otherwise they follow their
  /// neighbours.
  std::optional<int> opset{};
  /// Leaves the nodes of other backends, and all subgraphs, alone.
  std::optional<int> only_backend{};
};

}  // namespace skewline
