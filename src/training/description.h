#pragma once

#include "planner/execution_plan.h"
#include "training/process_group.h"

// What a trainer tells people of itself.
namespace skewline {

/// What the command line needs of a trainer, beyond its public side.
class TrainerInternals {
 public:
  struct Schedule {
    /// With the stages of all ranks, each on a lane of its own.
    Timetable timetable;
    /// An estimate for each step.
    std::vector<double> seconds;
    int64_t micro_batches;
  };

  /// Nothing until a step has been taken.
  static std::optional<Schedule> schedule(const Trainer& trainer);
};

namespace train {

/// The totals of the trained and of the frozen weights, and with `lists_each` a table of each. `model` is the
/// one that `forward` was made from.
std::string describe_weights(const Module& model, const ForwardPass& forward, const std::string& optimizer,
                             bool lists_each);

std::string describe_stages(const BothPasses& both, const ProcessGroup& group, int64_t micro_batches,
                            const NamedSizes& sizes);

TrainerInternals::Schedule estimate_schedule(const BothPasses& both, const ProcessGroup& group,
                                             int64_t micro_batches, const NamedSizes& sizes);

}  // namespace train
}  // namespace skewline
