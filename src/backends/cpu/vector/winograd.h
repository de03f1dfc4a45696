#pragma once

#include <cstdint>

#include "backends/cpu/vector/finish.h"

// Winograd's convolutions, channels last. A patch of pixels gives a tile of results in one product for each
// pixel and channel pair. Between the two transforms of patches stand that many matrix products, one for each
// point.
namespace skewline::cpu {

enum class WinogradForm : uint8_t {
  /// F(2x2, 3x3): 16 points in place of 36 products.
  Square2,
  /// F(4x4, 3x3): 36 in place of 144.
  Square4,
  /// F(4, 4): 7 in place of 16.
  Line4,
};

inline constexpr int kMostWinogradPoints = 36;

/// Room for `floats` of each point: an odd number of cache lines, so that a patch's points share no cache
/// set.
inline int64_t winograd_stride(int64_t floats) { return (floats + 31) / 32 * 32 + 16; }

/// The taps of each of `count` filters are `tap_stride` apart. Point p goes to out + p * stride.
void winograd_weights(WinogradForm form, const float* taps, int64_t tap_stride, int64_t count, float* out,
                      int64_t stride);

/// Gives each of `count` filters the gain that makes its largest tap 1. Its `taps` are `tap_stride` apart.
void winograd_gains(const float* filters, int64_t taps, int64_t tap_stride, int64_t count, float* gains);

/// Point p of the patch goes to out + p * stride.
void winograd_input(WinogradForm form, const float* const* pixels, int64_t channels, float* out,
                    int64_t stride);

/// Finishes the results, which are at `offsets` from `out` and from the residual. A negative offset skips
/// one.
///
/// Each result is a sum of points that are made from the whole patch, in which the pixels outside its window
/// must cancel. If one of those is huge or not finite, its rounding drowns the result. So this returns
/// whether the results can be trusted: all points are finite, and no result is far smaller than they are.
/// Both are measured by their largest channel, after the `gains` have evened the channels out.
[[nodiscard]] bool winograd_output(WinogradForm form, const float* points, int64_t stride, int64_t channels,
                                   const float* gains, const int64_t* offsets, const Finish& finish,
                                   float* out);

// The transposes of the last transform and of the first, for the gradient of the weights. Only of square
// forms.
void winograd_output_gradient(WinogradForm form, const float* const* results, int64_t channels, float* out,
                              int64_t stride);
void winograd_weights_gradient(WinogradForm form, const float* points, int64_t stride, int64_t count,
                               float* taps, int64_t tap_stride);

}  // namespace skewline::cpu
