#include "ops/cost.h"
#include "support.h"

namespace skewline {
namespace {

Module checked(const std::string& inputs, const std::string& nodes) {
  Module module = parse_onnx_text(R"(<ir_version: 10, opset_import: ["" : 21, "com.microsoft" : 1]> g ()" +
                                  inputs + ", float s, uint8 z) => (y) {" + nodes + "}");
  check_and_infer(module);
  return module;
}

void expect_result(const std::string& inputs, const std::string& nodes, const std::string& type,
                   double flops) {
  const Module module = checked(inputs, nodes);
  const Node& node = *module.graph->outputs()[0]->producer();
  EXPECT_EQ(node.output()->to_string(), type) << nodes;
  EXPECT_EQ(CostModel({{"B", 2}}).of(node).flops, flops) << nodes;
}

TEST(QuantizedOps, HaveTheShapesAndTheWorkOfTheirFloatForms) {
  expect_result("uint8[B, 3, 9, 9] x, uint8[5, 3, 3, 3] w",
                "y = QLinearConv <strides = [2, 2]> (x, s, z, w, s, z, s, z)", "uint8[B, 5, 4, 4]",
                2 * 5 * 16 * 27 * 2);
  expect_result("uint8[B, 9, 9, 3] x, uint8[5, 3, 3, 3] w",
                "y = com.microsoft.QLinearConv <channels_last = 1> (x, s, z, w, s, z, s, z)",
                "uint8[B, 7, 7, 5]", 2 * 5 * 49 * 27 * 2);
  expect_result("uint8[B, 7] x, uint8[5, 7] w", "y = com.microsoft.QGemm <transB = 1> (x, s, z, w, s, z)",
                "float32[B, 5]", 2 * 5 * 7 * 2);
  expect_result("float[B, 3, 7] x, int8[7, 5] w", "y = com.microsoft.DynamicQuantizeMatMul (x, w, s)",
                "float32[B, 3, 5]", 2 * 3 * 5 * 7 * 2);
  expect_result("float[9, B, 7] x, int8[1, 7, 20] w, int8[1, 5, 20] r, float[1] ws, int8[1] wz",
                R"(y = com.microsoft.DynamicQuantizeLSTM <hidden_size = 5>
                       (x, w, r, "", "", "", "", "", ws, wz, ws, wz))",
                "float32[9, 1, B, 5]", 9 * 2 * 20 * (7 + 5) * 2);
}

TEST(QuantizedOps, ScalesMustFitTheirAxis) {
  expect_error<ModelError>([] { checked("int8[4, 6] x, float[4] t", "y = DequantizeLinear (x, t)"); },
                           "do not fit axis 1");
  expect_error<ModelError>(
      [] { checked("float[4, 9] x, float[4, 2] t", "y = QuantizeLinear <block_size = 4> (x, t)"); },
      "do not fit axis 1");
  expect_error<ModelError>([] { checked("uint8[4] x", "y = com.microsoft.QLinearAdd (x, s, z, x)"); },
                           "input 4 is missing");
}

}  // namespace
}  // namespace skewline
