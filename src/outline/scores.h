#pragma once

#include <functional>
#include <span>

#include "outline/sequence.h"

namespace skewline {

/// A cost model. It sets `scores[i]` to the worth of the window of `i + 1` nodes that starts at `begin`.
using ScoreWindows = std::function<void(const Sequence&, int begin, std::span<double> scores)>;

/// The sum of the nodes' values.
void score_by_value(const Sequence& sequence, int begin, std::span<double> scores);

/// For targets that copy at a call. Each value counts with the root of the bytes that its node reads, less
/// the root of the bytes of each read from outside, and of each result that is read later.
void score_by_traffic(const Sequence& sequence, int begin, std::span<double> scores);

}  // namespace skewline
