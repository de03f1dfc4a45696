#include "autodiff/recompute.h"

#include <set>

#include "rewrite/driver.h"
#include "rewrite/rules.h"
#include "support.h"

namespace skewline::train {
namespace {

using Names = std::set<std::string>;

constexpr Passes kPasses{.stages = 1, .forward_outputs = 1, .seed = 1};

/// Two layers, with a view on each side of their border, and a backward pass that reads from both.
Module recomputed_layers(const std::string& first = "Exp") {
  Module module = parse(R"(
    g (float[2, 6] x, float[12] seed) => (float[] y, float[] dx)
      <int64[2] square = {3, 4}, int64[1] flat = {12}, int64[2] back = {2, 6}> {
      a = )" + first + R"( (x)
      b = Tanh (a)
      border = Reshape (b, square)
      d = Reshape (border, flat)
      e = Sin (d)
      y = Cos (e)
      g1 = Mul (seed, e)
      g2 = Mul (g1, d)
      g3 = Reshape (g2, back)
      dx = Mul (g3, a)
    })");
  for (Node* node : module.graph->nodes()) {
    node->placement.stage = 0;
    node->origins = {node->position < 3 ? 0 : 1};
  }
  recompute(*module.graph, kPasses, [](int layer, int) { return layer; });
  verify_structure(module);
  return module;
}

/// The results of the forward pass that wait for the backward pass.
Names stashed(Module& module) {
  const auto forward_count = static_cast<int64_t>(order_passes(*module.graph, kPasses));
  Names names;
  for (const Node* node : module.graph->nodes()) {
    for (const Value* operand : node->operands()) {
      if (node->position >= forward_count && operand->producer() &&
          operand->producer()->position < forward_count)
        names.insert(operand->name);
    }
  }
  return names;
}

void erase_marks(Module& module) {
  for (Node* node : module.graph->nodes()) node->placement.recompute = Recompute::No;
}

TEST(Recompute, OnlyCheckpointsWaitAndEachCloneRunsWhenItIsNeeded) {
  Module module = recomputed_layers();
  EXPECT_EQ(stashed(module), Names{"border"});
  std::string order;
  for (const Node* node : module.graph->nodes())
    order += node->type + (node->placement.recompute == Recompute::Yes ? "' " : " ");
  EXPECT_EQ(order, "Exp Tanh Reshape Reshape Sin Cos Reshape' Sin' Mul Mul Reshape Exp' Mul ");
}

TEST(Recompute, RandomNumbersWithoutAKeyAreKept) {
  Module module = recomputed_layers("RandomUniformLike");
  EXPECT_EQ(stashed(module), (Names{"a", "border"}));
}

TEST(Recompute, ClonesAreNotMergedWithTheirOriginals) {
  Module module = recomputed_layers();
  apply_rules(module, duplicate_rules(), {});
  EXPECT_EQ(stashed(module), Names{"border"});

  erase_marks(module);
  apply_rules(module, duplicate_rules(), {});
  EXPECT_EQ(stashed(module), (Names{"a", "d", "e"}));
}

TEST(Recompute, NoViewReachesPastACheckpoint) {
  Module module = recomputed_layers();
  apply_rules(module, view_rules(), {});
  EXPECT_EQ(stashed(module), Names{"border"});
  EXPECT_EQ(node_named(module, "d").input(0)->name, "border");

  erase_marks(module);
  apply_rules(module, view_rules(), {});
  EXPECT_EQ(node_named(module, "d").input(0)->name, "b");
}

}  // namespace
}  // namespace skewline::train
