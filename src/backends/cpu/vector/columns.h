#pragma once

#include <cstdint>

// Loops over lines that lie side by side, so that each lane of a vector follows a line of its own.
namespace skewline::cpu {

/// Element i of line j is at from[i * step + j].
struct Columns {
  static constexpr int64_t kMostLines = 256;

  const float* from;
  int64_t step;
  int64_t length;
  int64_t lines;
};

/// In these two, `to` is laid out like `from`, and may be it.
void softmax_columns(const Columns& columns, float* to);
void log_softmax_columns(const Columns& columns, float* to);

/// For each line, the place of its first NaN, or else of the first largest of sign * element. The lines
/// must be short enough for a float to count their places.
void place_largest_in_columns(const Columns& columns, float sign, int64_t* places);

}  // namespace skewline::cpu
