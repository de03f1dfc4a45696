#include <cstring>

#include "ir/copy.h"
#include "ir/tensor_storage.h"
#include "support.h"

namespace skewline {
namespace {

constexpr const char* kBranching = R"(
  g (float[N] x, bool c) => (float[N] y, float[N] r) {
    r = Relu (x)
    t = Neg (x)
    y = If (c) <then_branch = a () => (float[N] p) { p = Add (t, t) }, else_branch = b () => (float[N] q) { q = Abs (x) }>
  })";

TEST(Graph, CapturesAndOutputsCountAsUses) {
  const Module module = parse(kBranching);
  const Value& captured = *node_named(module, "t").output();
  EXPECT_EQ(captured.uses().size(), 2);
  EXPECT_EQ(captured.sole_user(), nullptr);
  EXPECT_TRUE(node_named(module, "r").output()->is_graph_output());
  EXPECT_EQ(node_named(module, "y").predecessors().front(), &node_named(module, "t"));
  expect_error([&] { module.graph->erase(node_named(module, "t")); }, "in use");
}

TEST(Graph, ReplacingAValueReachesSubgraphs) {
  const Module module = parse(kBranching);
  node_named(module, "t").output()->replace_uses_with(node_named(module, "r").output());
  module.graph->erase(node_named(module, "t"));
  verify_structure(module);
  EXPECT_EQ(node_named(module, "p").input(1)->name, "r");
}

TEST(Graph, SortHonoursConstraintsAndFindsCycles) {
  const Module module = parse(kBranching);
  node_named(module, "r").run_after(node_named(module, "y"));
  expect_error([&] { verify_structure(module); }, "ordering constraint");
  module.graph->sort();
  verify_structure(module);
  EXPECT_EQ(module.graph->nodes().back(), &node_named(module, "r"));
  node_named(module, "t").run_after(node_named(module, "r"));
  expect_error([&] { module.graph->sort(); }, "cycle");
}

TEST(Verifier, RefusesAValueFromAnotherScope) {
  const Module module = parse(kBranching);
  node_named(module, "q").set_input(0, node_named(module, "p").output());
  expect_error([&] { verify_structure(module); }, "out of scope");
}

TEST(Printer, ShowsTypesPlacementAndConstraints) {
  const Module module = parse(
      "g (float[N, 2] x) => (float[2, N] y, float[N, 2] z) <float k = {1.5}> { y = Transpose <perm = [1, 0]> "
      "(x)  z = Mul (x, k) }");
  node_named(module, "z").placement.stage = 1;
  node_named(module, "z").run_after(node_named(module, "y"));
  EXPECT_EQ(print(*module.graph),
            "(x: float32[N, 2]) {\n"
            "  y: float32[2, N] = Transpose <perm = [1, 0]> (x)\n"
            "  z: float32[N, 2] = Mul (x, float32[]{1.5})  # stage 1 after y\n"
            "  return y, z\n"
            "}\n");
}

TEST(Copy, ACloneIsEqualAndApart) {
  const Module module = parse(kBranching);
  node_named(module, "t").run_after(node_named(module, "r"));
  const Module copy = clone(module);
  verify_structure(module);
  verify_structure(copy);
  EXPECT_EQ(print(*copy.graph), print(*module.graph));
}

TEST(Copy, AnExtractTakesCapturedValuesAsInputs) {
  const Module module = parse(kBranching);
  const Extract part = extract(std::vector{&node_named(module, "y")});
  verify_structure(*part.graph);
  std::vector<std::string> names;
  for (const Value* input : part.inputs) names.push_back(input->name);
  EXPECT_EQ(names, (std::vector<std::string>{"c", "t", "x"}));
  EXPECT_EQ(part.outputs, node_named(module, "y").outputs());
}

TEST(Tensor, AViewIsAlignedOnlyWhenItIsTyped) {
  alignas(4) std::array<std::byte, 9> bytes{};
  const std::array<float, 2> values{-1.5F, 2.25F};
  std::memcpy(&bytes[1], values.data(), sizeof values);
  const Tensor view = Tensor::view(DType::Float32, {2}, &bytes[1]);
  EXPECT_EQ(view.bytes().data(), &bytes[1]);
  EXPECT_TRUE(std::ranges::equal(view.data<float>(), values));
  expect_error([&] { view.data<int32_t>(); }, "holds float32, not int32");
}

TEST(Tensor, ARecipeIsKeptOnlyWhenAskedFor) {
  int runs = 0;
  const Tensor tensor =
      TensorStorage::deferred(DType::Int32, {1}, [&] { return Tensor::of<int32_t>({1}, {++runs}); });
  EXPECT_EQ(runs, 0);
  EXPECT_EQ(TensorStorage::transient(tensor).data<int32_t>()[0], 1);
  EXPECT_EQ(tensor.data<int32_t>()[0], 2);
  EXPECT_EQ(TensorStorage::transient(tensor).data<int32_t>()[0], 2);
}

TEST(Tensor, RefusesImpossibleShapes) {
  expect_error([] { Tensor(DType::Float32, {2, -1}); }, "negative");
  expect_error([] { Tensor(DType::Float32, {int64_t{1} << 62, 4}); }, "too many");
  expect_error([] { Tensor::of<float>({3}, {1, 2}); }, "needs 3 elements");
}

}  // namespace
}  // namespace skewline
