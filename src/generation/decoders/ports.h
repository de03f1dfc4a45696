#pragma once

#include <string_view>

#include "generation/model_folder.h"
#include "ir/module.h"

// The inputs and outputs of a decoder, which both exporters name alike.
namespace skewline::generation {

inline constexpr std::string_view kIdsPort = "input_ids";
inline constexpr std::string_view kMaskPort = "attention_mask";
inline constexpr std::string_view kPositionsPort = "position_ids";
inline constexpr std::string_view kLogitsPort = "logits";

/// The named size that counts a step's new tokens.
inline constexpr const char* kTokensSize = "tokens";

enum class Role : uint8_t {
  Ids,
  Mask,
  Positions,
  /// Keys or values of the decoder's own tokens, and of the encoder's result.
  Past,
  EncodedPast,
  Encoded,
  EncodedMask,
  /// Tells a merged decoder that there is a past.
  HasPast,
  Unknown,
};

Role role_of(std::string_view input);

/// Reads and checks a decoder, for batches of one. Its sizes are named by their roles, and its only outputs
/// are the logits and the caches. Throws a ModelError if it has an input that cannot be fed.
Module load_decoder(const std::filesystem::path& file, const ModelFolder& folder);

}  // namespace skewline::generation
