#include "base/mapped_file.h"
#include "base/text.h"
#include "formats/onnx/onnx_draft.h"
#include "ir/elements.h"
#include "ir/tensor_storage.h"
#include "support.h"

namespace skewline {
namespace {

Module model_with_a_weight() {
  Module module = parse("g (float[N, 500] x) => (float[N, 500] y) <float w = {0}> { y = Mul (x, w) }");
  Tensor weight(DType::Float32, {500});
  for (int i = 0; i < 500; ++i) weight.mutable_data<float>()[i] = static_cast<float>(i - 250);
  module.graph->constants().front()->set_facts(Facts::of(weight));
  return module;
}

TEST(OnnxFiles, WeightsAreViewsOfTheFileThatHoldsThem) {
  const std::string path = testing::TempDir() + text("skewline-{}.onnx", getpid());
  for (const bool is_external : {false, true}) {
    Module module = model_with_a_weight();
    module.has_external_data = is_external;
    write_onnx(module, path, {});
    const Tensor weight = read_onnx(path).graph->constants().front()->tensor;
    ASSERT_NE(TensorStorage::file(weight), nullptr);
    EXPECT_EQ(TensorStorage::file(weight)->path().extension(), is_external ? ".data" : ".onnx");
    EXPECT_TRUE(identical(weight, module.graph->constants().front()->tensor));
  }
  std::filesystem::remove(path);
  std::filesystem::remove(path + ".data");
}

TEST(OnnxFiles, EveryTruncationIsRefused) {
  const std::string bytes = encode_onnx(model_with_a_weight());
  for (size_t length = 0; length < bytes.size(); ++length)
    EXPECT_THROW(decode_onnx(bytes.substr(0, length)), ModelError) << length;
}

TEST(OnnxFiles, OutputsKeepTheirNamesWhateverStandsBehindThem) {
  const Module module = parse(
      "g (float[2] x) => (float[2] a, float[2] b, float[2] c) { a = Neg (x)  b = Abs (x)  c = Relu (x) }");
  module.graph->set_output(1, node_named(module, "a").output());
  module.graph->set_output(2, module.graph->inputs().front());
  const Module written = decode_onnx(encode_onnx(module));
  EXPECT_EQ(join(written.graph->output_ports(), &Port::name), "a, b, c");
  EXPECT_EQ(node_named(written, "b").input(0)->name, "a");
  EXPECT_EQ(node_named(written, "c").type, "Identity");
  EXPECT_EQ(node_named(written, "b_1").type, "Abs");
}

}  // namespace
}  // namespace skewline
