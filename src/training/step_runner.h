#pragma once

#include "runtime/pipeline.h"
#include "training/turn_programs.h"

namespace skewline::train {

/// Takes micro-batches through all turns, on the lanes of this process or with the other ranks.
class StepRunner {
 public:
  using Values = TurnPrograms::Values;

  StepRunner(const StepPlan& plan, Crew& crew, std::vector<Tensor> resident);

  const TurnPrograms& programs() const { return programs_; }

  /// Each comes with its inputs, and leaves with its outputs. Returns or throws only once the pipeline has
  /// drained.
  void run(std::vector<Values>& micro_batches);

 private:
  void run_on_lanes(std::vector<Values>& micro_batches);
  void run_on_rank(std::vector<Values>& micro_batches);
  void take_turn_on_rank(int turn, Values& values);
  void attempt_turn(int turn, Values& values);

  Passes passes_;
  Crew& crew_;
  TurnPrograms programs_;
  /// The first of this step. Only lanes need the mutex.
  std::exception_ptr failure_;
  std::mutex failure_mutex_;
  Trace trace_;
  /// Last, so that its threads end before what they use does.
  std::optional<Pipeline> pipeline_;
};

}  // namespace skewline::train
