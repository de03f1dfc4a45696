#pragma once

#include <optional>

#include "skewline/tensor.h"

namespace skewline::cpu {

/// Where a box of elements lies in some memory, in elements. Strides may be 0 or negative.
struct StridedLayout {
  Sizes strides;
  int64_t offset = 0;
};

Sizes dense_strides(const Sizes& sizes);

/// The strides of a tensor when it is broadcast to `rank` axes: 0 where it repeats.
Sizes broadcast_strides(const Sizes& sizes, const Sizes& strides, size_t rank);
inline Sizes broadcast_strides(const Sizes& sizes, size_t rank) {
  return broadcast_strides(sizes, dense_strides(sizes), rank);
}

/// Axes of size 1 get their dense strides, so that layouts which reach the same elements are equal.
Sizes canonical_strides(const Sizes& sizes, Sizes strides);

/// The strides at which the same elements, in the same order, have the `wanted` sizes. Nothing if that would
/// merge axes which are not adjacent in memory. No size may be 0.
std::optional<Sizes> reshaped_strides(const Sizes& sizes, const Sizes& strides, const Sizes& wanted);

/// A row runs along the last axis. Where all are dense, apart and evenly spaced, gives their distance.
std::optional<int64_t> pitch_of(const Sizes& sizes, const Sizes& strides);
Sizes pitched_strides(Sizes sizes, int64_t pitch);

}  // namespace skewline::cpu
