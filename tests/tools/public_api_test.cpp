// The tools, as a program that links the library calls them.

#include <gtest/gtest.h>
#include <unistd.h>

#include <cmath>

#include "formats/onnx/onnx.h"
#include "skewline/grad.h"
#include "skewline/outline.h"
#include "skewline/pipeline.h"
#include "skewline/split.h"

namespace skewline {
namespace {

/// y = tanh(tanh(x u) v), for scalars in 1 × 1 matrices.
ModelBytes two_layers() {
  return {encode_onnx(parse_onnx_text(R"(<ir_version: 10, opset_import: ["": 21]>
      g (float[1, 1] x) => (float[1, 1] y) <float[1, 1] u = {0.5}, float[1, 1] v = {-2}> {
        a = MatMul(x, u)  b = Neg(a)  c = Tanh(b)  d = MatMul(c, v)  e = Neg(d)  y = Tanh(e) })"))};
}

float expected(float x) { return std::tanh(2 * std::tanh(-0.5F * x)); }

Results run(ModelSource model, const Tensor& x = Tensor::of<float>({1, 1}, {0.75})) {
  return Session(std::move(model), {.threads = 1}).run({{"x", x}});
}

float first(const Datum& result) { return result.tensor().data<float>()[0]; }

class PublicApi : public testing::Test {
 protected:
  PublicApi() { std::filesystem::create_directories(folder); }
  ~PublicApi() override { std::filesystem::remove_all(folder); }

  const std::filesystem::path folder = testing::TempDir() + "skewline-api-" + std::to_string(getpid());
};

TEST_F(PublicApi, SplitWritesPartsThatRunAsTheModel) {
  const SplitReport report = split(two_layers(), folder, {.cuts = {"c"}});
  ASSERT_EQ(report.parts.size(), 2);
  EXPECT_EQ(report.parts[1].file, "model.00002_cpu.onnx");
  EXPECT_EQ(report.parts[1].inputs, std::vector<std::string>{"c"});
  EXPECT_NEAR(first(run(folder / "model.conn.json")[0]), expected(0.75), 1e-6);
}

TEST_F(PublicApi, InlineUndoesOutline) {
  const FunctionReport outlined = outline(two_layers(), folder / "m.onnx");
  ASSERT_EQ(outlined.functions.size(), 1);
  EXPECT_EQ(outlined.functions[0].calls, 2);
  EXPECT_EQ(inline_calls(folder / "m.onnx", folder / "m.onnx").graph_nodes, 6);
  EXPECT_NEAR(first(run(folder / "m.onnx")[0]), expected(0.75), 1e-6);
}

TEST_F(PublicApi, APipelineTakesAStackOfRequests) {
  const Results results =
      run(pipeline(two_layers(), {.stages = 2}), Tensor::of<float>({3, 1, 1}, {1, -2, 3}));
  EXPECT_NEAR(results[0].tensor().data<float>()[1], expected(-2), 1e-6);
}

TEST_F(PublicApi, GradAddsTheDerivative) {
  const Results results = run(grad(two_layers(), {.loss = "y", .wrt = {"v"}}));
  ASSERT_EQ(results.size(), 2);
  EXPECT_NEAR(first(results[1]), (1 - std::pow(expected(0.75), 2)) * std::tanh(0.375), 1e-6);
}

}  // namespace
}  // namespace skewline
