#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "backends/cpu/vector/finish.h"

// Winograd's F(m x m, 3x3), channels last, for m of 2 or 4. A patch of m + 2 pixels a side gives m x m
// results in one product for each pixel and channel pair: 16 in place of 36, or 36 in place of 144. Between
// the two transforms of patches stand that many matrix products, one for each point.
namespace skewline::cpu {

inline constexpr int kMostWinogradPoints = 36;

/// The larger form evaluates at 0, at plus and minus these, and at infinity. They round less than 1 and 2 do.
inline constexpr float kNearPoint = 0.625F;
inline constexpr float kFarPoint = 1.5F;

/// The nine taps of each of `count` filters are `tap_stride` apart. Point p goes to out + p * stride.
void winograd_weights(int tile, const float* taps, int64_t tap_stride, int64_t count, float* out,
                      int64_t stride);

/// Gives each of `count` filters the gain that makes its largest tap 1. Its `taps` are `tap_stride` apart.
void winograd_gains(const float* filters, int64_t taps, int64_t tap_stride, int64_t count, float* gains);

/// Point p of the patch goes to out + p * stride.
void winograd_input(int tile, const float* const* pixels, int64_t channels, float* out, int64_t stride);

/// Finishes the results, which are at `offsets` from `out` and from the residual. A negative offset skips
/// one.
///
/// Each result is a sum of points that are made from the whole patch, in which the pixels outside its window
/// must cancel. If one of those is huge or not finite, its rounding drowns the result. So this returns
/// whether the results can be trusted: all points are finite, and no result is far smaller than they are.
/// Both are measured by their largest channel, after the `gains` have evened the channels out.
[[nodiscard]] bool winograd_output(int tile, const float* points, int64_t stride, int64_t channels,
                                   const float* gains, const int64_t* offsets, const Finish& finish,
                                   float* out);

}  // namespace skewline::cpu
