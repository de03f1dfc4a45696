#pragma once

#include <string_view>

#include "ops/op_info.h"

namespace skewline {

/// Nodes that one kernel runs. Their body is the definition: it has the inputs and outputs of the node, and
/// captures nothing. The attribute `kind` tells a backend which kernel was meant.
inline constexpr std::string_view kFused = "skewline.Fused";

/// Null unless the node is fused.
inline const Graph* fused_body(const Node& node) { return node.is(kFused) ? node.subgraph("body") : nullptr; }

/// Empty unless the node is fused.
inline std::string fused_kind(const Node& node) {
  return node.is(kFused) ? node.attributes.string("kind", "") : "";
}

/// The nodes of the body, or the node itself if it is not fused.
inline std::vector<Node*> members_of(Node& node) {
  const Graph* body = fused_body(node);
  return body ? body->nodes() : std::vector{&node};
}

}  // namespace skewline
