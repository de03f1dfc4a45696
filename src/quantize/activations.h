#pragma once

#include "quantize/layers.h"

namespace skewline::quantizer {

/// An activation that all its readers get in 8 bits, so that a runtime need never hold it as floats.
struct HeldValue {
  Value* value;
  /// The node that it is the result of, perhaps after a clamp.
  const Node* maker;
  /// The input of its node, if that only moves or picks elements. Both then have one grid.
  Value* source = nullptr;
};

/// A clamp after a convolution or a sum is part of it, since the grid can do the clamping.
Value* result_of(const Node& node);

/// For static quantization, in the graph's order: the results of quantized convolutions, after any clamp, and
/// what sums, pools and moves make of those on the way to another quantized layer. `bits` are the layers'.
/// More bits never add a value.
std::vector<HeldValue> held_values(const Graph& graph, const std::vector<Layer>& layers,
                                   std::span<const int> bits);

}  // namespace skewline::quantizer
