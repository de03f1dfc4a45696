#include "outline/outline.h"

#include "support.h"

namespace skewline {
namespace {

Module four_layers() {
  return parse(R"(g (float[2] x) => (float[2] y) {
      a0 = Sin(x)  a1 = Cos(a0)  a2 = Exp(a1)  b0 = Sin(a2)  b1 = Cos(b0)  b2 = Exp(b1)
      c0 = Sin(b2)  c1 = Cos(c0)  c2 = Exp(c1)  d0 = Sin(c2)  d1 = Cos(d0)  y = Exp(d1) })");
}

/// Each node's type, with "call" for a function.
std::string outlined_types(Module& module) {
  outline(module, CostModel({}), {.threshold = 0});
  verify_structure(module);
  std::string types;
  for (const Node* node : module.graph->nodes()) types += (node->domain.empty() ? node->type : "call") + " ";
  return types;
}

TEST(Outline, StagesShareAFunctionThatSpansNone) {
  Module module = four_layers();
  for (Node* node : module.graph->nodes()) node->placement.stage = node->position < 7 ? 0 : 1;
  EXPECT_EQ(outlined_types(module), "Sin call Sin call ");
  EXPECT_EQ(module.graph->nodes().back()->placement.stage, 1);
}

TEST(Outline, DevicesAndRecomputedNodesShareNoFunction) {
  for (const Placement other : {Placement{.backend = 1}, Placement{.recompute = Recompute::Yes}}) {
    Module module = four_layers();
    for (Node* node : module.graph->nodes()) node->placement = node->position < 6 ? Placement() : other;
    EXPECT_EQ(outlined_types(module), "call call call call ");
    EXPECT_EQ(module.functions.size(), 2U);
  }
}

TEST(Outline, ANodeWithAnOrderingConstraintStaysWhereItIs) {
  Module module = four_layers();
  node_named(module, "a2").run_after(node_named(module, "a0"));
  EXPECT_EQ(outlined_types(module), "Sin Cos Exp call call call ");
}

}  // namespace
}  // namespace skewline
