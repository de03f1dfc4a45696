#include "compiler/training/both_passes.h"
#include "ops/fused.h"
#include "support.h"

namespace skewline::train {
namespace {

BothPasses both_passes_of(const std::string& graph, const TrainOptions& options,
                          Recomputation recomputation) {
  return compile_both_passes(prepare_forward_pass(parse(graph), options),
                             {.speeds = {1}, .recomputation = recomputation}, {{"n", 64}});
}

/// The members of each kernel that has an operator of this type.
std::vector<std::string> kernels_with(const BothPasses& both, const std::string& type) {
  std::vector<std::string> kernels;
  for (Node* node : both.module->graph->nodes()) {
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

TEST(BothPasses, TheGradientsOfSoftmaxAndCrossEntropyAreOneKernelEach) {
  const BothPasses both = both_passes_of(kTwoProducts, {}, Recomputation::None);
  const std::vector<std::string> subtracting = kernels_with(both, "Sub");
  ASSERT_EQ(subtracting.size(), 2);
  EXPECT_TRUE(subtracting[0].ends_with(" Equal Where ReduceSum Exp Mul Sub ")) << subtracting[0];
  EXPECT_EQ(subtracting[1], " Mul ReduceSum Sub Mul ");
}

TEST(BothPasses, AFrozenWeightCostsNoProduct) {
  EXPECT_EQ(kernels_with(both_passes_of(kTwoProducts, {}, Recomputation::None), "MatMul").size(), 2 + 3);
  EXPECT_EQ(
      kernels_with(both_passes_of(kTwoProducts, {.wrt = {"second"}}, Recomputation::None), "MatMul").size(),
      2 + 1);
}

TEST(BothPasses, ARecomputedDropoutDrawsItsMaskAgain) {
  constexpr const char* kGraph = R"(
    g (float[n, 2] x) => (float[n, 2] y) <float[2, 2] first = {1, -2, 3, 4}, float[2, 2] second = {5, 6, -7, 8}> {
      p = MatMul (x, first)
      thinned = Dropout (p)
      y = MatMul (thinned, second)
    })";
  const std::string mask(kDropoutMask);
  EXPECT_EQ(kernels_with(both_passes_of(kGraph, {}, Recomputation::None), mask).size(), 1);
  EXPECT_EQ(kernels_with(both_passes_of(kGraph, {}, Recomputation::Layer), mask).size(), 2);
}

}  // namespace
}  // namespace skewline::train
