#include "ops/fused.h"
#include "support.h"
#include "training/alternation.h"
#include "training/step_plan.h"

namespace skewline::train {
namespace {

/// What each stage did, in order: F for a forward turn and B for a backward one. The last stage is slow, so
/// that the others run as far ahead as they may.
std::vector<std::string> turns_taken(const std::vector<size_t>& lane_of_stage, int micro_batches) {
  const Passes passes{.stages = static_cast<int>(lane_of_stage.size())};
  std::vector<std::string> taken(passes.stages);
  const auto note = [&](int turn, Pipeline::Values&) {
    if (turn == passes.stages - 1) std::this_thread::sleep_for(std::chrono::milliseconds(2));
    taken[passes.stage_of_turn(turn)] += turn < passes.stages - 1 ? "F" : turn < passes.stages ? "FB" : "B";
  };
  Trace trace;
  Pipeline pipeline(std::vector<Pipeline::Lane>(lane_of_stage.back() + 1),
                    {alternating_turns(passes, lane_of_stage, note)}, trace);
  std::future<Pipeline::Values> last;
  for (int index = 0; index < micro_batches; ++index) last = pipeline.submit({});
  last.get();
  return taken;
}

TEST(Alternation, NoStageStashesMoreThanThereAreStagesFromItOn) {
  for (const std::vector<size_t>& lanes : {std::vector<size_t>{0, 1, 2, 3}, {0, 0, 1, 1}, {0, 0, 0}}) {
    for (size_t depth = lanes.size(); const std::string& turns : turns_taken(lanes, 9)) {
      EXPECT_EQ(turns.size(), 2 * 9);
      size_t stashed = 0;
      for (const char turn : turns) EXPECT_LE(turn == 'F' ? ++stashed : --stashed, depth) << turns;
      EXPECT_EQ(stashed, 0);
      --depth;
    }
  }
}

TEST(Alternation, AStageMayRunAsFarAheadAsKeepsTheOthersBusy) {
  const Passes passes{.stages = 3};
  const auto turns = alternating_turns(passes, {0, 1, 2}, [](int, Pipeline::Values&) {});
  Pipeline::Values none;
  for (int stage = 0; stage < 2; ++stage) {
    int ahead = 0;
    for (; ahead < 10 && turns[stage].may_start(); ++ahead) turns[stage].work(none);
    EXPECT_EQ(ahead, 3 - stage);
    turns[passes.backward_turn(stage)].work(none);
    EXPECT_TRUE(turns[stage].may_start());
    EXPECT_EQ(turns[passes.backward_turn(stage)].lane, stage);
  }
}

StepPlan plan_of(const std::string& graph, const TrainOptions& options, Recomputation recomputation) {
  return plan_step(prepare_forward_pass(parse(graph), options),
                   {.speeds = {1}, .recomputation = recomputation}, {{"n", 64}});
}

/// The members of each kernel that has an operator of this type.
std::vector<std::string> kernels_with(const StepPlan& plan, const std::string& type) {
  std::vector<std::string> kernels;
  for (Node* node : plan.module.graph->nodes()) {
    std::string members = " ";
    for (const Node* member : members_of(*node)) members += member->type + " ";
    if (members.find(" " + type + " ") != std::string::npos) kernels.push_back(members);
  }
  return kernels;
}

constexpr const char* kTwoProducts = R"(
  g (float[n, 2] x) => (float[n, 3] y) <float[2, 2] first = {1, -2, 3, 4}, float[2, 3] second = {5, 6, -7, 8, 9, 2}> {
    scores = MatMul (x, first)
    chances = Softmax (scores)
    y = MatMul (chances, second)
  })";

TEST(StepPlan, TheGradientsOfSoftmaxAndCrossEntropyAreOneKernelEach) {
  const StepPlan plan = plan_of(kTwoProducts, {}, Recomputation::None);
  const std::vector<std::string> subtracting = kernels_with(plan, "Sub");
  ASSERT_EQ(subtracting.size(), 2);
  EXPECT_TRUE(subtracting[0].ends_with(" Equal Where ReduceSum Exp Mul Sub ")) << subtracting[0];
  EXPECT_EQ(subtracting[1], " Mul ReduceSum Sub Mul ");
}

TEST(StepPlan, AFrozenWeightCostsNoProduct) {
  EXPECT_EQ(kernels_with(plan_of(kTwoProducts, {}, Recomputation::None), "MatMul").size(), 2 + 3);
  EXPECT_EQ(kernels_with(plan_of(kTwoProducts, {.wrt = {"second"}}, Recomputation::None), "MatMul").size(),
            2 + 1);
}

TEST(StepPlan, ARecomputedDropoutDrawsItsMaskAgain) {
  constexpr const char* kGraph = R"(
    g (float[n, 2] x) => (float[n, 2] y) <float[2, 2] first = {1, -2, 3, 4}, float[2, 2] second = {5, 6, -7, 8}> {
      p = MatMul (x, first)
      thinned = Dropout (p)
      y = MatMul (thinned, second)
    })";
  const std::string mask(kDropoutMask);
  EXPECT_EQ(kernels_with(plan_of(kGraph, {}, Recomputation::None), mask).size(), 1);
  EXPECT_EQ(kernels_with(plan_of(kGraph, {}, Recomputation::Layer), mask).size(), 2);
}

}  // namespace
}  // namespace skewline::train
