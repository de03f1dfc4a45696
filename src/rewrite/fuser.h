#pragma once

#include <functional>
#include <string>

#include "rewrite/rule.h"

namespace skewline {

/// Names the kind of fused node that the two make, or returns nothing if they should stay apart. The consumer
/// reads the producer's first output at `slot`. Either may be fused already.
using ChooseFusion = std::function<std::string(Node& producer, Node& consumer, size_t slot)>;

/// The one way in which nodes are fused. It asks `choose` only where the value between them has one use and
/// is no output, and they share a placement. The fused node has all other inputs and outputs of both.
Rule fusion_rule(std::string name, std::string summary, ChooseFusion choose);

/// Makes one node of several with one result each, of which the root is one and none waits for another.
Replacement fuse_siblings(std::span<Node* const> siblings, const std::string& kind, Builder& builder);

}  // namespace skewline
