#include "backends/cpu/program/specialization.h"

#include "device/poison.h"
#include "support.h"

namespace skewline {
namespace {

TEST(Specialization, AChainOfViewsAndRowKernelsNeedsOneBuffer) {
  const Module module = parse(R"(
    g (float[64, 64] x) => (float[] y) <int64[2] flat = {32, 128}> {
      a = Neg (x)  b = Reshape (a, flat)  c = Softmax (b)  d = Abs (c)  y = ReduceSum (d)
    })");
  Device device({"test"});
  const cpu::KernelSequence sequence(cpu::cut_into_regions(*module.graph).at(0), {}, device.pool());
  const std::vector<Tensor> inputs{Tensor::of<float>({64, 64}, std::vector<float>(4096, -2))};
  EXPECT_FLOAT_EQ(cpu::Specialization(sequence, inputs, device).run(inputs)[0].data<float>()[0], 32);
  EXPECT_EQ(device.arena().size(), 4096 * sizeof(float) + kRedZone);
}

TEST(Specialization, ThePiecesOfNestedConcatsLiveInTheLast) {
  const Module module = parse(R"(
    g (float[64, 1] x) => (float[] y) <float[1, 16] u = {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16},
                                       float[1, 16] v = {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, -100},
                                       float[1, 16] w = {7, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0}> {
      a = MatMul (x, u)  b = MatMul (x, v)  j = Concat <axis = 1> (a, b)
      c = MatMul (x, w)  k = Concat <axis = 1> (j, c)  y = ReduceSum (k)
    })");
  Device device({"test"});
  const cpu::KernelSequence sequence(cpu::cut_into_regions(*module.graph).at(0), {}, device.pool());
  const std::vector<Tensor> inputs{Tensor::of<float>({64, 1}, std::vector<float>(64, 1))};
  EXPECT_FLOAT_EQ(cpu::Specialization(sequence, inputs, device).run(inputs)[0].data<float>()[0], 64 * 43);
  EXPECT_EQ(device.arena().size(), sizeof(float) * 64 * 48 + kRedZone);
}

TEST(Specialization, LayersShareAPlanAndKeepTheirOwnWeights) {
  const Module module = parse(R"(
    g (float[1, 3] x) => (float[] y) <float[3, 3] u = {0, 1, 0, 0, 0, 2, 3, 0, 0}, float[3, 3] v = {-1, 0, 0, 0, 5, 0, 0, 0, 7},
                                      float one = {1}, float two = {2}> {
      a = MatMul (x, u)  b = Add (a, one)  c = MatMul (b, v)  d = Add (c, two)  e = MatMul (d, u)  y = Add (e, one)
    })");
  Device device({"test"});
  const cpu::KernelSequence sequence(cpu::cut_into_regions(*module.graph).at(0), {}, device.pool());
  const std::vector<Tensor> inputs{Tensor::of<float>({1, 3}, {1, -2, 3})};
  cpu::Specialization specialization(sequence, inputs, device);
  // A scalar is part of its plan.
  EXPECT_EQ(specialization.plan_count(), 3U);
  const Tensor y = specialization.run(inputs)[0];
  EXPECT_EQ(std::vector(y.data<float>().begin(), y.data<float>().end()), (std::vector<float>{-56, -7, 25}));
}

TEST(Specialization, AWeightOfAnyTypeIsNoPartOfAThunkButAShapeOperandIs) {
  const Module module = parse(R"(
    g (int64[1] x) => (int64[] y, int64[] z) <int64[9] u = {3, 1, 4, 1, 5, 0, 2, 6, 5}, int64[9] v = {2, 7, 1, 8, 2, 8, 1, 8, 3},
                                   int64[9] wide = {1, 1, 1, 1, 1, 1, 1, 1, 2}, int64[9] tall = {2, 1, 1, 1, 1, 1, 1, 1, 1}> {
      a = Gather (u, x)  b = Gather (v, a)  y = Expand (b, wide)  z = Expand (b, tall)
    })");
  Device device({"test"});
  const cpu::KernelSequence sequence(cpu::cut_into_regions(*module.graph).at(0), {}, device.pool());
  const std::vector<Tensor> inputs{Tensor::of<int64_t>({1}, {4})};
  cpu::Specialization specialization(sequence, inputs, device);
  // One Gather, and each Expand with the copy that makes it an output.
  EXPECT_EQ(specialization.plan_count(), 5U);
  EXPECT_EQ(specialization.run(inputs)[1].data<int64_t>()[1], 8);
}

}  // namespace
}  // namespace skewline
