#pragma once

#include "backends/cpu/lower/definitions.h"
#include "ops/operator_table.h"

// How weights that are quantized in blocks come to their kernels.
namespace skewline::cpu {

// The kinds of fused node: a MatMulNBits with a chain after it, and a Gather of a constant's columns.
inline constexpr std::string_view kBlockProductKind = "block product";
inline constexpr std::string_view kColumnsKind = "columns";

inline bool is_microsoft(const Node& node, std::string_view type) {
  return !node.opaque && node.domain == kMicrosoftDomain && node.type == type;
}

/// Brings the forms of MatMulNBits that the kernel does not take to those that it does.
std::vector<Lowering> block_lowerings();

/// Finds the blocked DequantizeLinear behind products and embeddings, before it could be folded to floats.
RuleSet block_rules();

/// Whether it is a MatMulNBits, perhaps with a chain after it.
bool is_block_product(const Node& node);

/// Lets an embedding read the packed weights of the product that it is tied to.
Rule tied_embedding_rule();

}  // namespace skewline::cpu
