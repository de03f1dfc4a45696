#include "rewrite/fuser.h"

#include "ops/fused.h"
#include "rewrite/driver.h"
#include "support.h"

namespace skewline {
namespace {

/// Fuses whatever it may into an Add.
int64_t fuse_into_add(Module& module) {
  const Rule rule =
      fusion_rule("fuse", "", [](Node&, Node& consumer, size_t) { return consumer.is("Add") ? "test" : ""; });
  const int64_t count = apply_rules(module, {rule}, {})["fuse"];
  verify_structure(module);
  return count;
}

TEST(Fuser, KeepsOtherInputsOtherOutputsAndConstraints) {
  Module module = parse(R"(
    g (float[4] x, float[2] other) => (float[] y, float[] z, float[] before, float[] after) {
      before = Sin (x)
      a, b = Split <num_outputs = 2> (x)
      z = Neg (b)
      after = Cos (x)
      y = Add (other, a)
    })");
  node_named(module, "a").run_after(node_named(module, "before"));
  node_named(module, "after").run_after(node_named(module, "a"));
  EXPECT_EQ(fuse_into_add(module), 1);
  Node& fused = node_named(module, "y");
  EXPECT_EQ(fused.inputs(), module.graph->inputs());
  EXPECT_EQ(node_named(module, "z").input(0), fused.output(1));
  EXPECT_EQ(fused.output(1)->to_string(), "float32[2]");
  EXPECT_EQ(fused.runs_after(), std::vector{&node_named(module, "before")});
  EXPECT_EQ(fused.runs_before(), std::vector{&node_named(module, "after")});
  EXPECT_EQ(print(*fused_body(fused), PrintStyle::Structure),
            print(*parse("g (float[4] x, float[2] o) => (float[] y, float[] b) { a, b = Split <num_outputs = "
                         "2> (x)  y = Add (o, a) }")
                       .graph,
                  PrintStyle::Structure));
}

TEST(Fuser, NeedsAMiddleValueWithOneUse) {
  for (const char* graph : {
           "g (float[2] x) => (float[] y, float[] t) { t = Neg (x)  y = Add (t, x) }",
           "g (float[2] x) => (float[] y) { t = Neg (x)  y = Add (t, t) }",
           "g (float[2] x) => (float[] y, float[] z) { t = Neg (x)  y = Add (t, x)  z = Abs (t) }",
           "g (float[2] x, bool c) => (float[] y) { t = Neg (x)  y = If (c) <then_branch = a () => (float[] "
           "p) { p = Add (t, x) }, else_branch = b () => (float[] q) { q = Abs (x) }> }",
       }) {
    Module module = parse(graph);
    EXPECT_EQ(fuse_into_add(module), 0) << graph;
  }
}

TEST(Fuser, NeedsOnePlacement) {
  for (const Placement other : {Placement{}, {.backend = 1}, {.stage = 1}, {.recompute = Recompute::Yes}}) {
    Module module = parse("g (float[2] x) => (float[] y) { t = Neg (x)  y = Add (t, x) }");
    node_named(module, "t").placement = other;
    EXPECT_EQ(fuse_into_add(module), other == Placement{} ? 1 : 0);
  }
}

TEST(Fuser, NeverClosesACycle) {
  Module by_data = parse(
      "g (float[4] x) => (float[] y, float[] n) { a, b = Split <num_outputs = 2> (x)  n = Neg (b)  y = Add "
      "(a, n) }");
  EXPECT_EQ(fuse_into_add(by_data), 0);

  Module by_constraint =
      parse("g (float[2] x) => (float[] y, float[] n) { a = Abs (x)  n = Neg (x)  y = Add (a, n) }");
  node_named(by_constraint, "n").run_after(node_named(by_constraint, "a"));
  EXPECT_EQ(fuse_into_add(by_constraint), 0);
}

}  // namespace
}  // namespace skewline
