#pragma once

#include <cstdint>

namespace skewline::quantizer {

/// What is chosen for a run: nothing, a scale near the given one, or any scale and zero point.
enum class Choice : uint8_t { None, Scale, Grid };

/// One run of positions of some channels. Each array has a row of `width` channels for each position, or just
/// one row. The width is a multiple of the vectors' length.
struct RunRounding {
  /// At most the block size.
  int64_t positions;
  int64_t width;
  const float* weights;
  /// The weights, plus the feedback from the runs that are done.
  const float* targets;
  /// The run's own corner of `Feedback::factor`, or null, and of `Feedback::costs`.
  const float* factor;
  int64_t factor_stride;
  const float* costs;
  float least_code;
  float most_code;
  Choice choice;
  float* scales;
  float* zeros;

  float* codes;
  /// The weights less what their codes stand for.
  float* errors;
  /// The cost of the rounding is added to this.
  float* losses;
};

/// A grid is chosen among some dozens, by rounding to each with feedback.
void round_run(const RunRounding& run);

}  // namespace skewline::quantizer
