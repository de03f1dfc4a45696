#include "base/text.h"
#include "compiler/compile.h"
#include "ops/fused.h"
#include "support.h"

namespace skewline {
namespace {

/// The kernels that a graph is lowered to: "A+B, C".
std::string kernels_of(const std::string& graph) {
  const Prepared prepared = prepare(ModelBytes{encode_onnx(parse_unchecked(graph, 17))});
  const Module lowered = compile(prepared.module, BackendChoice::Native, CostModel({}));
  verify_structure(lowered);
  return join(lowered.graph->nodes(), [](Node* node) {
    return join(
        members_of(*node), [](const Node* member) { return member->type.substr(member->type.find('.') + 1); },
        "+");
  });
}

TEST(CpuFusion, BiasActivationAndResidualJoinTheirProduct) {
  EXPECT_EQ(kernels_of(R"(
    g (float[B, S, 2] x) => (float[] y) <float[2, 2] w = {1, -2, 3, 4}, float[2] b = {5, -6}, float root = {1.4142135}, float one = {1}, float half = {0.5}> {
      p = MatMul (x, w)  q = Add (p, b)
      s = Div (q, root)  e = Erf (s)  f = Add (e, one)  g = Mul (q, f)  h = Mul (g, half)
      y = Add (h, x)
    })"),
            "MatMul+Add+Gelu+Add");
}

TEST(CpuFusion, AnInvertedResidualOnALargeMapIsOneKernel) {
  EXPECT_EQ(kernels_of(R"(g (float[n, 1, 300, 300] x) => (float[] y)
      <float[2, 1, 1, 1] wide = {1, -2}, float[2, 1, 1, 1] each = {3, 4}, float[1, 2, 1, 1] narrow = {5, -6}> {
      a = Conv (x, wide)  b = Relu (a)  c = Conv <group = 2> (b, each)  d = Relu (c)  y = Conv (d, narrow) })"),
            "Transpose, ChannelsLastConv+Relu+ChannelsLastConv+Relu+ChannelsLastConv, Transpose");
}

TEST(CpuFusion, AttentionIsOneKernelThroughViewsAroundItsMask) {
  EXPECT_EQ(
      kernels_of(
          R"(g (float[6, 5, 4] q, float[6, 4, 7] k, float[6, 7, 4] v, float[2, 1, 5, 7] mask) => (float[] y)
      <int64[4] apart = {2, 3, 5, 7}, int64[3] joined = {6, 5, 7}> {
      s = MatMul (q, k)  t = Reshape (s, apart)  m = Add (t, mask)  u = Reshape (m, joined)  p = Softmax (u)
      y = MatMul (p, v) })"),
      "MatMul+Reshape+Add+Reshape+Softmax+MatMul");
}

TEST(CpuFusion, LayoutChangesOnlyAtTheEnds) {
  EXPECT_EQ(kernels_of(R"(
    g (float[N, 2, H, W] x) => (float[] y) <float[2, 2, 1, 1] v = {1, -2, 3, 4}, float[2, 2, 1, 1] w = {5, 6, -7, 8}> {
      a = Conv (x, v)  s = Sigmoid (a)  b = Mul (a, s)
      c = Conv (b, w)  d = Add (c, b)  e = Relu (d)
      y = MaxPool <kernel_shape = [2, 2]> (e)
    })"),
            "Transpose, ChannelsLastConv+Swish, ChannelsLastConv+Add+Relu, ChannelsLastMaxPool, Transpose");
}

TEST(CpuFusion, AttentionIsOneKernel) {
  EXPECT_EQ(kernels_of(R"(
    g (float[B, S, 2, 4] q, float[B, S, 2, 4] k, float[B, S, 2, 4] v, float[B, 1, 1, S] mask) => (float[] y) {
      a = Transpose <perm = [0, 2, 1, 3]> (q)  b = Transpose <perm = [0, 2, 3, 1]> (k)  c = Transpose <perm = [0, 2, 1, 3]> (v)
      s = MatMul (a, b)  m = Add (s, mask)  p = Softmax (m)  o = MatMul (p, c)
      y = Transpose <perm = [0, 2, 1, 3]> (o)
    })"),
            "Transpose+Transpose+Transpose+MatMul+Add+Softmax+MatMul+Transpose");
}

}  // namespace
}  // namespace skewline
