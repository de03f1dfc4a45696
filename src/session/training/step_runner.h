#pragma once

#include "runtime/pipeline.h"
#include "session/training/turn_programs.h"

namespace skewline::train {

/// Takes micro-batches through all turns, one forward and then one backward on each device in the steady
/// state.
class StepRunner {
 public:
  using Values = TurnPrograms::Values;

  StepRunner(const StepPlan& plan, Crew& crew, std::vector<Tensor> resident, int64_t most_micro_batches);

  const TurnPrograms& programs() const { return programs_; }

  /// Each comes with its inputs, and leaves with its outputs. Returns or throws only once the pipeline has
  /// drained.
  void run(std::vector<Values>& micro_batches);

 private:
  void run_on_lanes(std::vector<Values>& micro_batches);
  void run_on_rank(std::vector<Values>& micro_batches);
  void take_turn(int turn, Values& values, std::exception_ptr& failure);

  Passes passes_;
  Crew& crew_;
  TurnPrograms programs_;
  Trace trace_;
  /// Last, so that its threads end before what they use does.
  std::optional<Pipeline> pipeline_;
};

}  // namespace skewline::train
