#pragma once

#include "ir/module.h"

// ONNX Runtime computes a node between DequantizeLinear and QuantizeLinear in integers. That is much faster,
// but it does not check all that it assumes, so it is shown only the groups that are checked here.
namespace skewline::ort {

/// Whether the library's integer kernel for the node, with the quantizers around it, means what they mean.
bool is_sound_in_integers(const Node& node);

/// Whether the node is the Cast, the Mul or the Add that the library makes one kernel with a MatMulInteger.
bool finishes_integer_product(const Node& node);

/// Drops each Relu or Clip that the QuantizeLinear after it makes idle, which completes more groups. Then
/// puts an Identity, which the library does not look past, into each group that is not sound.
void separate_unsound_groups(Module& part);

}  // namespace skewline::ort
