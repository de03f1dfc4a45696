#include "training/alternation.h"

namespace skewline::train {

std::vector<Pipeline::Stage> alternating_turns(const Passes& passes, const std::vector<size_t>& lane_of_stage,
                                               const std::function<void(int turn, Pipeline::Values&)>& work) {
  std::vector<Pipeline::Stage> turns(passes.turns());
  for (int stage = 0; stage < passes.stages; ++stage) {
    // Both turns of a stage are on one lane, so only that thread counts.
    const auto stashed = std::make_shared<int>(0);
    const int back = passes.backward_turn(stage);
    for (const int turn : {stage, back}) {
      const int change = stage == back ? 0 : turn == stage ? 1 : -1;
      turns[turn] = {lane_of_stage[stage],
                     [=](Pipeline::Values& values) {
                       work(turn, values);
                       *stashed += change;
                     },
                     static_cast<size_t>(passes.stash_depth(0))};
    }
    turns[stage].may_start = [stashed, depth = passes.stash_depth(stage)] { return *stashed < depth; };
  }
  return turns;
}

}  // namespace skewline::train
