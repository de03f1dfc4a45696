#pragma once

#include "ir/graph.h"

// A product computes in float32, but keeps weights of half precision in two bytes each.
namespace skewline::cpu {

/// The attribute of a product or a convolution whose float32 weights were widened from that type.
inline constexpr std::string_view kKeptAs = "skewline.kept_as";

inline DType kept_type(const Node& product) {
  return static_cast<DType>(product.attributes.integer(kKeptAs, static_cast<int64_t>(DType::Float32)));
}

/// The attributes of a MatMul that takes over the weights of `product`.
inline Attributes storage_of(const Node& product) {
  const Attribute* kept = product.attributes.find(kKeptAs);
  return kept ? Attributes{*kept} : Attributes();
}

/// In both, `half` is float16 or bfloat16.
void widen_halves(DType half, const void* from, int64_t count, float* to);
void narrow_to_halves(DType half, const float* from, int64_t count, void* to);

}  // namespace skewline::cpu
