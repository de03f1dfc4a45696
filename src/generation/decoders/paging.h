#pragma once

#include <optional>

#include "generation/decoders/ports.h"

namespace skewline::generation {

/// The inputs that paging adds, each a list whose named size has the same name.
inline constexpr const char* kPageTablePort = "page_table";
inline constexpr const char* kWantedPort = "wanted";

/// A decoder whose step takes the new tokens of many sequences, laid end to end. Each attention is a
/// `kCachedAttention`, and logits are computed only for the tokens that are wanted.
struct PagedModel {
  Module module;
  /// Of one page in all layers.
  int64_t page_bytes = 0;
  /// Whether a token's results depend on the others in its step, as where all are quantized with one scale.
  bool mixes_tokens = false;
};

/// `decoder` comes from `load_decoder`. Gives nothing if the graph reads its caches or its mask in any other
/// way than as causal attention, or cannot run natively.
std::optional<PagedModel> page_caches(const Module& decoder, const ModelFolder& folder);

}  // namespace skewline::generation
