#pragma once

#include <optional>

#include "generation/decoders/ports.h"

namespace skewline::generation {

/// Attention as Optimum exports it, in plain operators:
///
///     Softmax(mask(scale * query x Concat(past keys, key)^T)) x Concat(past values, value)
struct JoinedAttention {
  /// Recognizes one by its last MatMul, in a simplified graph. The mask is taken to hide only the future.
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
};

/// Exporters compute a mask in too many ways to be understood, so the architecture must vouch for it.
bool masks_only_the_future(const ModelFolder& folder);

}  // namespace skewline::generation
