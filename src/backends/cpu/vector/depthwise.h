// Depthwise convolutions, and those whose groups fit in one vector. A group of g channels is g depthwise
// convolutions, its *rounds*, after each of which the sums move on by one lane within their group.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "backends/cpu/vector/finish.h"

namespace skewline::cpu {

/// The filters are packed by vectors of channels, then by rounds, then by taps. The last vector overlaps the
/// one before it, so that it is whole, unless it is the only one.
struct DepthwiseFilters {
  int64_t channels;
  /// The channels of a group, a power of two.
  int64_t group;
  int64_t taps;

  int64_t floats() const;
  /// `plain` is of [channels, group, taps], and need not be aligned.
  void pack(const std::byte* plain, float* packed) const;
};

struct DepthwiseTap {
  const float* input;
  /// Its place among the taps of the filters.
  int64_t index;
};

/// Some pixels in one output row, channels last.
struct DepthwiseRun {
  /// What the first pixel reads.
  std::span<const DepthwiseTap> taps;
  DepthwiseFilters filters;
  const float* weights;
  int64_t pixels;
  /// Of the window, in pixels.
  int64_t stride;
  float* out;
  Finish finish;
};
/// For pixels that all use the same taps.
void depthwise(const DepthwiseRun& run);

/// The maps of most image models are multiples of this wide.
inline constexpr int kSlidingPixels = 7;

/// A window without gaps, on a row of `inputs` pixels.
struct DepthwiseSlide {
  int64_t width;
  int64_t pad_before;
  int64_t inputs;
};
/// Whether `slide_depthwise` takes a whole row of so many `pixels`.
bool can_slide(const DepthwiseSlide& slide, int64_t stride, int64_t pixels, int64_t channels);
/// For a whole row. It has one tap for each row of the window, which points at the start of the input's row.
void slide_depthwise(const DepthwiseRun& run, const DepthwiseSlide& slide);

}  // namespace skewline::cpu
