#pragma once

#include <optional>

#include "autodiff/gradient_rule.h"

namespace skewline::train {

/// Replaces a node by what its rule spells out, or with no rule by the body that ONNX defines it by, and
/// returns the new nodes. Returns nothing if it has neither. The tape tells which of its inputs need
/// gradients.
std::optional<std::vector<Node*>> spell_out(Node& node, int opset, Tape& tape);

}  // namespace skewline::train
