#pragma once

#include "autodiff/turns.h"
#include "runtime/pipeline.h"

namespace skewline::train {

/// The turns as stages of a Pipeline. A forward turn waits while its stage's stash is full, and a lane
/// prefers its later turns, so that forward and backward alternate. `work` must not throw.
std::vector<Pipeline::Stage> alternating_turns(const Passes& passes, const std::vector<size_t>& lane_of_stage,
                                               const std::function<void(int turn, Pipeline::Values&)>& work);

}  // namespace skewline::train
