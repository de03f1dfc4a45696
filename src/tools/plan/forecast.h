#pragma once

#include "planner/planner.h"

namespace skewline {

/// What a stream would do on some ranks, one for each stage, if each were a machine like this one.
struct Forecast {
  int ranks;
  double requests_per_second;
  /// Of the rank that needs most, without the program and its libraries.
  double bytes_per_rank;
  bool is_bound_by_link;
};

/// Times the kernels here, on `options.threads` or one. `link` is the bytes a second that each rank can send,
/// and receive. Counts into which the model cannot be cut are left out.
std::vector<Forecast> forecast(const Prepared& prepared, SessionOptions options,
                               const std::vector<Datum>& inputs, const std::vector<int>& counts, double link);

}  // namespace skewline
