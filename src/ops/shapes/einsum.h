#pragma once

#include <optional>
#include <vector>

#include "ops/op_info.h"

namespace skewline {

/// An Einsum's equation, with a label for each axis. A letter is its code, and the axes of an ellipsis count
/// up to -1.
struct EinsumLabels {
  std::vector<Ints> operands;
  Ints result;
};

/// Nothing if the rank of an operand is not known. Throws if the equation does not fit the operands.
std::optional<EinsumLabels> einsum_labels(const OpView& op);

std::vector<OpInfo> einsum_ops();

}  // namespace skewline
