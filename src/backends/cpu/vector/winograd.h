#pragma once

#include <array>
#include <cstdint>

#include "backends/cpu/vector/finish.h"

// Winograd's F(2x2, 3x3), channels last: a patch of 4x4 pixels gives 2x2 results in 16 products per channel
// pair, where the direct way takes 36. Between the two transforms below stand 16 matrix products, one for
// each point.
namespace skewline::cpu {

inline constexpr int kWinogradPoints = 16;

/// Point p of the patch goes to out + p * stride. Returns whether all of them are finite.
bool winograd_input(const std::array<const float*, kWinogradPoints>& pixels, int64_t channels, float* out,
                    int64_t stride);

/// Finishes the 2x2 results, which are at `offsets` from `out` and from the residual. A negative offset skips
/// one.
void winograd_output(const float* points, int64_t stride, int64_t channels,
                     const std::array<int64_t, 4>& offsets, const Finish& finish, float* out);

}  // namespace skewline::cpu
