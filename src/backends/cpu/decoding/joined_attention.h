#pragma once

#include <optional>

#include "ir/graph.h"

namespace skewline::cpu {

/// Attention as Optimum exports it, in plain operators:
///
///     Softmax(mask(scale * query x Concat(past keys, key)^T)) x Concat(past values, value)
struct JoinedAttention {
  /// Recognizes one by its last MatMul, in a simplified graph. The pasts are inputs of the model. The mask is
  /// not looked into.
  static std::optional<JoinedAttention> ending_at(const Node& product);

  /// Those of the new tokens, each with the elements of [heads, tokens, width].
  Value* query;
  Value* key;
  Value* value;
  int64_t heads;
  /// Of the keys and values.
  int64_t shared_heads;
  int64_t width;
  float scale;
  const Node* key_concat;
  const Node* value_concat;
  /// The product of the queries and the keys.
  const Node* scores;
  const Node* softmax;
};

/// If `value` is another one times or over a constant, gives that one and multiplies `scale`.
Value* unscaled(const Value* value, double& scale);

}  // namespace skewline::cpu
