#pragma once

#include "compiler/training/both_passes.h"
#include "planner/execution_plan.h"

namespace skewline::train {

/// One rank's place in a pipeline whose stages are ranks in a row.
struct RankPlace {
  int first_rank;
  int stage;
};

/// The messages between turns use the channels from this on.
inline constexpr int kFirstTurnChannel = 1;

/// Takes each micro-batch through the turns, in the order of its pipeline. With a `place`, the plan has only
/// that stage, and exchanges the rest with the other ranks. Its results are the loss and the target's shape,
/// each of which is left empty where another rank computes it.
ExecutionPlan schedule_training(const BothPasses& both, const DeviceLayout& layout,
                                std::optional<RankPlace> place);

}  // namespace skewline::train
