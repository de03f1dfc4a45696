#include "rewrite/driver.h"

#include "rewrite/rules.h"
#include "support.h"

namespace skewline {
namespace {

constexpr const char* kTwoTransposes = R"(
  g (float[B, S, 64] x) => (float[] y, float[] first, float[] last) {
    first = Abs (x)
    t = Transpose <perm = [1, 0, 2]> (x)
    y = Transpose <perm = [0, 2, 1]> (t)
    last = Neg (x)
  })";

TEST(Driver, KeepsNamesPlacementConstraintsAndOrigins) {
  Module module = parse(kTwoTransposes);
  node_named(module, "t").placement = node_named(module, "y").placement = {.backend = 1, .stage = 2};
  node_named(module, "t").run_after(node_named(module, "first"));
  node_named(module, "last").run_after(node_named(module, "y"));
  EXPECT_EQ(apply_rules(module, transpose_rules(), {}), (RuleCounts{{"merge-transposes", 1}}));
  expect_structure(module,
                   "g (float[B, S, 64] x) => (float[] y, float[] a, float[] b) { a = Abs (x)  y = Transpose "
                   "<perm = [1, 2, 0]> (x)  b = Neg (x) }");
  Node& merged = node_named(module, "y");
  EXPECT_EQ(merged.placement, (Placement{.backend = 1, .stage = 2}));
  EXPECT_EQ(merged.runs_after(), std::vector{&node_named(module, "first")});
  EXPECT_EQ(merged.runs_before(), std::vector{&node_named(module, "last")});
  EXPECT_EQ(merged.origins, (std::vector<int32_t>{1, 2}));
}

TEST(Driver, NeverMergesAcrossPlacements) {
  for (const Placement other : {Placement{.backend = 1}, {.stage = 1}, {.recompute = Recompute::Yes}}) {
    Module module = parse(kTwoTransposes);
    node_named(module, "t").placement = other;
    EXPECT_TRUE(apply_rules(module, transpose_rules(), {}).empty());
  }
}

TEST(Driver, ANodeThatVanishesHandsDownItsConstraints) {
  Module module = parse(
      "g (float[2] x) => (float[] y, float[] a, float[] b) { a = Abs (x)  r = Relu (x)  i = Identity (r)  y "
      "= Sin (i)  b = Neg (x) }");
  node_named(module, "i").run_after(node_named(module, "a"));
  node_named(module, "b").run_after(node_named(module, "i"));
  apply_rules(module, idle_rules(), {});
  verify_structure(module);
  EXPECT_EQ(node_named(module, "y").runs_after(), std::vector{&node_named(module, "a")});
  EXPECT_EQ(node_named(module, "b").runs_after(),
            (std::vector{&node_named(module, "a"), &node_named(module, "r")}));
}

TEST(Driver, ANodeThatOnlyLosesItsReaderBindsNoNewNode) {
  Module module =
      parse("g (float[2] x) => (float[] y) { unread = Sin (x)  kept = Cos (x)  y = Add (kept, unread) }");
  node_named(module, "kept").run_after(node_named(module, "unread"));
  const Rule drop_second = Rule("drop-second", "").on({"Add"}).replace([](Node& node, Builder& b) {
    return b.op("Neg", {node.input(0)});
  });
  apply_rules(module, {drop_second}, {});
  expect_structure(module, "g (float[2] x) => (float[] y) { kept = Cos (x)  y = Neg (kept) }");
}

TEST(Driver, RewritesInsideSubgraphsAndDropsWhatOnlyTheyRead) {
  Module module = parse(R"(
    g (float[2] x, bool c) => (float[] y) {
      unread = Sin (x)
      y = If (c) <then_branch = a () => (float[] p) { dead = Abs (unread)  n = Neg (x)  m = Neg (n)  p = Relu (m) },
                  else_branch = b () => (float[] q) { q = Abs (x) }>
    })");
  apply_rules(module, idle_rules(), {});
  expect_structure(module,
                   "g (float[2] x, bool c) => (float[] y) { y = If (c) <then_branch = a () => (float[] p) { "
                   "p = Relu (x) }, else_branch = b () => (float[] q) { q = Abs (x) }> }");
}

TEST(Driver, ARuleThatDeclinesLeavesNoTrace) {
  Module module = parse(kTwoTransposes);
  const std::string before = print(*module.graph);
  const Rule hesitant = Rule("hesitant", "").replace([](Node& node, Builder& b) -> Replacement {
    b.op("Neg", {b.op("Add", {node.input(0), b.scalar(DType::Float32, 1)})});
    return {};
  });
  EXPECT_TRUE(apply_rules(module, {hesitant}, {}).empty());
  EXPECT_EQ(print(*module.graph), before);
  EXPECT_TRUE(module.graph->constants().empty());
}

TEST(Driver, NamesARuleThatNeverSettlesOrChangesAType) {
  const auto apply = [](const Rule::OnNode& rewrite) {
    Module module = parse(kTwoTransposes);
    apply_rules(module, {Rule("faulty", "").on({"Abs"}).replace(rewrite)}, {});
  };
  expect_error([&] { apply([](Node& node, Builder& b) { return b.like(node, node.inputs()); }); },
               "'faulty' keeps rewriting");
  expect_error([&] { apply([](Node& node, Builder& b) { return b.op("IsNaN", node.inputs()); }); },
               "rule 'faulty' would turn float32");
}

constexpr const char* kSharedView = R"(
  g (float[2, 6] x) => (float[] y, float[] z) <int64[2] a = {3, 4}, int64[1] b = {12}> {
    p = Reshape (x, a)
    y = Reshape (p, b)
    z = Relu (p)
  })";

TEST(Views, AConstraintReplacesTheEdgeToANodeThatLivesOn) {
  Module module = parse(kSharedView);
  apply_rules(module, view_rules(), {});
  verify_structure(module);
  EXPECT_EQ(node_named(module, "y").input(0)->name, "x");
  EXPECT_EQ(node_named(module, "y").runs_after(), std::vector{&node_named(module, "p")});
}

TEST(Views, ACheckpointIsNeverBypassed) {
  Module module = parse(kSharedView);
  node_named(module, "p").placement.recompute = node_named(module, "y").placement.recompute =
      Recompute::Checkpoint;
  EXPECT_TRUE(apply_rules(module, view_rules(), {}).empty());

  Module idle = parse("g (float[2] x) => (float[] y) { i = Identity (x)  y = Relu (i) }");
  node_named(idle, "i").placement.recompute = Recompute::Checkpoint;
  EXPECT_TRUE(apply_rules(idle, exact_simplifications(), {}).empty());
}

}  // namespace
}  // namespace skewline
