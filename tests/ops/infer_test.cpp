#include "ops/cost.h"
#include "support.h"

namespace skewline {
namespace {

std::string type_of(const Module& module, const std::string& name) {
  return node_named(module, name).output()->to_string();
}

TEST(Infer, FollowsSizesThroughShapeArithmetic) {
  const Module module = parse(R"(
    g (float[B, S, 48] x, float[B, P, 48] past) => (float[] heads, float[] flat, float[] table)
      <int64[2] front = {0, 1}, int64[2] tail = {-1, 16}, int64[1] rest = {48}, int64 one = {1}, int64 zero = {0}> {
      all = Concat <axis = 1> (past, x)
      sizes = Shape (all)
      lead = Gather (sizes, front)
      target = Concat <axis = 0> (lead, tail)
      heads = Reshape (all, target)
      rows = ReduceProd (lead)
      matrix = Concat <axis = 0> (rows, rest)
      flat = Reshape (all, matrix)
      length = Gather (sizes, one)
      places = Range (zero, length, one)
      table = Cast <to = 1> (places)
    })");
  EXPECT_EQ(type_of(module, "heads"), "float32[B, P + S, 3, 16]");
  EXPECT_EQ(type_of(module, "flat"), "float32[B*P + B*S, 48]");
  EXPECT_EQ(type_of(module, "table"), "float32[P + S]");
}

TEST(Infer, NamesSurviveOnnxsOwnInference) {
  const Module module = parse("g (float[B, S] x) => (int64[] y) { y = ArgMax <axis = 1, keepdims = 0> (x) }");
  EXPECT_EQ(type_of(module, "y"), "int64[B]");
}

TEST(Infer, ACarriedValueMayChangeItsShape) {
  const Module module = parse(R"(
    g (float[2] x, int64 n) => (float[2] y) {
      y = Loop (n, "", x) <body = b (int64 i, bool go, float[2] v) => (bool next, float[4] w) {
        next = Identity (go)
        w = Concat <axis = 0> (v, v)
      }>
    })");
  EXPECT_EQ(type_of(module, "y"), "float32[?]");
}

TEST(Infer, NamesTheNodeThatCannotBeRight) {
  expect_error<ModelError>(
      [] { parse("g (float[2, 3] a, float[4, 5] b) => (float[] y) { y = MatMul (a, b) }"); },
      "MatMul node with output 'y': float32[2, 3] cannot be multiplied by float32[4, 5]");
  expect_error<ModelError>([] { parse("g (float[2] a, int64[2] b) => (float[] y) { y = Add (a, b) }"); },
                           "mixes float32 and int64");
}

TEST(Infer, KnowsAnOperatorByItsDomainAndType) {
  const auto checked = [](const std::string& nodes) {
    Module module = parse_onnx_text(
        R"(<ir_version: 10, opset_import: ["" : 21, "com.microsoft" : 1, "custom" : 1]>
           g (float[B, 3] x) => (float[] y) {)" +
        nodes + "}");
    check_and_infer(module);
    return module;
  };
  const Module module = checked(
      "y = com.microsoft.QuickGelu (x)  a = custom.QuickGelu (x)  b = QuickGelu (x)  c = com.microsoft.Relu "
      "(x)");
  EXPECT_EQ(type_of(module, "y"), "float32[B, 3]");
  for (const char* name : {"a", "b", "c"}) EXPECT_TRUE(node_named(module, name).opaque) << name;
  expect_error<ModelError>([&] { checked("y = com.microsoft.QuickGelu (x, x)"); }, "takes one input");
}

TEST(Cost, CountsProductsAtTheGivenSizes) {
  const Module module = parse("g (float[B, S, 8] a, float[8, 5] b) => (float[] y) { y = MatMul (a, b) }");
  EXPECT_EQ(CostModel({{"B", 2}, {"S", 7}}).of(node_named(module, "y")).flops, 2 * 7 * 8 * 5 * 2);
}

}  // namespace
}  // namespace skewline
