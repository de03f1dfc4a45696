#pragma once

#include <string_view>
#include <vector>

#include "ops/op_info.h"

// Operators that only the trainer's graphs hold. The gradient rules spell each in standard ONNX too.
namespace skewline {

/// Attention over queries, keys and values of [batch, heads, positions, width]. Two more inputs are optional:
/// a bias of four axes, which is broadcast against the scores, and the key at which the first query stands.
/// The attributes are `scale`, `softcap`, `is_causal` and `window`. A query that sees no key gives zeros.
inline constexpr std::string_view kHeadAttention = "skewline.HeadAttention";
/// Takes those five inputs, the result and its gradient. Gives the gradients of the first three.
inline constexpr std::string_view kHeadAttentionGradient = "skewline.HeadAttentionGradient";

/// A MatMulNBits whose weights are transposed, which takes the gradient of the result to that of the data.
inline constexpr std::string_view kBlockedProductGradient = "skewline.BlockedProductGradient";

/// A Conv has this attribute while its weights are being trained.
inline constexpr std::string_view kIsTrained = "skewline.is_trained";

std::vector<OpInfo> training_ops();

}  // namespace skewline
