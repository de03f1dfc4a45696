#pragma once

#include "backends/cpu/lower/definitions.h"

// How 8-bit models come to run in integers. The rounds are in the order that they run in.
namespace skewline::cpu {

/// The integer operators of ONNX and of Microsoft, as a quantized product or as a float operator between a
/// DequantizeLinear and a QuantizeLinear.
std::vector<Lowering> quantized_lowerings();

/// Applies those, gives constant grids their elementwise operators, and finds the products among float
/// operators whose factors are dequantized. It runs before any other rule changes such an operator.
RuleSet quantized_group_rules();

/// Run beside the layout rules. Transposes pass a dynamic quantization, and the constants that are still
/// dequantized become floats.
RuleSet quantized_layout_rules();

/// Once channels are last: products take in their scales, biases and grids, and pools and sums work on codes.
RuleSet quantized_folding_rules();

/// Fuses a product with its float residual. It runs before chains are made, since one that took the residual
/// sums of several products would keep all their operands alive.
Rule quantized_residual_rule();

/// Fuses a product with the chain or the sum of codes after it.
Rule quantized_fusion_rule();

// For the files that hold these rules.
Rule node_rule(std::string name, const std::vector<std::string_view>& types,
               Replacement (*rewrite)(Node&, Builder&));
Rule cancel_quantizers_rule();

}  // namespace skewline::cpu
