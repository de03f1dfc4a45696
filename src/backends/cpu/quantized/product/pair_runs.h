#pragma once

#include "backends/cpu/vector/integer/integer_tiles.h"

namespace skewline::cpu {

/// A packed panel: for each quad of each segment, a quad for each column.
struct PairPanel {
  int8_t* weights;
  /// A multiple of 8, and at most 32.
  int64_t columns;
  int64_t segments;
  int64_t quads;
};

/// Cuts the panel into runs, and reorders the weights of those that are shuffled. There must be room for a
/// run and an order for each window.
void plan_pair_runs(const PairPanel& panel, PairRun* runs, uint8_t* orders);

}  // namespace skewline::cpu
