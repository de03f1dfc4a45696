#include <random>

#include "backends/cpu/program/arena_plan.h"
#include "backends/cpu/program/specialization.h"
#include "base/text.h"
#include "compiler/compile.h"
#include "device/poison.h"
#include "ops/fused.h"
#include "support.h"

namespace skewline {
namespace {

TEST(ArenaPlan, LiveBuffersNeverOverlapAndHolesAreReused) {
  std::mt19937 random(4);
  cpu::ArenaPlan plan;
  std::vector<std::pair<size_t, size_t>> live;
  for (int step = 0; step < 5000; ++step) {
    if (live.size() == 6) {
      std::swap(live[random() % live.size()], live.back());
      plan.free(live.back().first, live.back().second);
      live.pop_back();
    }
    const size_t bytes = 1 + random() % 1000;
    const size_t offset = plan.allocate(bytes);
    ASSERT_EQ(offset % kCacheLine, 0);
    ASSERT_LE(offset + bytes, plan.size());
    for (const auto& [other, size] : live) ASSERT_TRUE(offset + bytes <= other || other + size <= offset);
    live.emplace_back(offset, bytes);
  }
  EXPECT_LT(plan.size(), 12 * 1024);
}

TEST(Specialization, AChainOfViewsAndRowKernelsNeedsOneBuffer) {
  const Module module = parse(R"(
    g (float[64, 64] x) => (float[] y) <int64[2] flat = {32, 128}> {
      a = Neg (x)  b = Reshape (a, flat)  c = Softmax (b)  d = Abs (c)  y = ReduceSum (d)
    })");
  Device device({"test"});
  const cpu::KernelSequence sequence(*module.graph, {}, device.pool());
  const std::vector<Datum> inputs{Tensor::of<float>({64, 64}, std::vector<float>(4096, -2))};
  EXPECT_FLOAT_EQ(cpu::Specialization(sequence, inputs, device).run(inputs)[0].tensor().data<float>()[0], 32);
  EXPECT_EQ(device.arena().size(), 4096 * sizeof(float) + kRedZone);
}

TEST(Specialization, LayersShareAPlanAndKeepTheirOwnWeights) {
  const Module module = parse(R"(
    g (float[1, 3] x) => (float[] y) <float[3, 3] u = {0, 1, 0, 0, 0, 2, 3, 0, 0}, float[3, 3] v = {-1, 0, 0, 0, 5, 0, 0, 0, 7},
                                      float one = {1}, float two = {2}> {
      a = MatMul (x, u)  b = Add (a, one)  c = MatMul (b, v)  d = Add (c, two)  e = MatMul (d, u)  y = Add (e, one)
    })");
  Device device({"test"});
  const cpu::KernelSequence sequence(*module.graph, {}, device.pool());
  const std::vector<Datum> inputs{Tensor::of<float>({1, 3}, {1, -2, 3})};
  cpu::Specialization specialization(sequence, inputs, device);
  // A scalar is part of its plan.
  EXPECT_EQ(specialization.thunk_count(), 3U);
  const Tensor y = specialization.run(inputs)[0].tensor();
  EXPECT_EQ(std::vector(y.data<float>().begin(), y.data<float>().end()), (std::vector<float>{-56, -7, 25}));
}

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
