#pragma once

#include <vector>

#include "planner/timetable.h"

namespace skewline {

/// One step's work on one iteration.
struct Span {
  size_t step;
  int64_t iteration;
  double begin;
  double end;
};

/// What the executor would do if all `iterations` were at hand and each step took its `durations`. The spans
/// are in the order in which they begin. No two edges may share a buffer.
std::vector<Span> timeline_of(const Timetable& timetable, const std::vector<double>& durations,
                              int64_t iterations);

}  // namespace skewline
