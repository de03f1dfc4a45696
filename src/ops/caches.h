#pragma once

#include <string_view>

#include "ir/facts.h"

// A decoder's keys and values, which nothing but the exporters' names marks as a cache.
namespace skewline {

/// The names of a layer's cache start with these, and end alike.
inline constexpr std::string_view kPastPrefix = "past_key_values.";
inline constexpr std::string_view kPresentPrefix = "present.";

/// Whether a cache holds the keys or values of the encoder's result, not those of the decoder's own tokens.
inline bool is_encoder_cache(std::string_view name) {
  return name.find(".encoder.") != std::string_view::npos;
}

/// Whether an input is a cache that has no tokens at first. An encoder's has, and so has one of fixed length.
inline bool starts_empty(std::string_view name, const Type& type) {
  return name.starts_with(kPastPrefix) && !is_encoder_cache(name) && type.rank() == 4 &&
         !type.dim(2).is_constant();
}

}  // namespace skewline
