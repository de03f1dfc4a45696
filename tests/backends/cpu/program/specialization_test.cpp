#include "backends/cpu/program/subprogram.h"
#include "backends/random_model.h"
#include "device/poison.h"

namespace skewline {
namespace {

TEST(Specialization, AChainOfViewsAndRowKernelsNeedsOneBuffer) {
  const Module module = parse(R"(
    g (float[64, 64] x) => (float[] y) <int64[2] flat = {32, 128}> {
      a = Neg (x)  b = Reshape (a, flat)  c = Softmax (b)  d = Abs (c)  y = ReduceSum (d)
    })");
  Device device({"test"});
  cpu::Subprogram program(*module.graph, {}, device.pool());
  cpu::SpecializationCache cache(device);
  const std::vector<Tensor> inputs{Tensor::of<float>({64, 64}, std::vector<float>(4096, -2))};
  EXPECT_FLOAT_EQ(program.run(inputs, cache)[0].data<float>()[0], 32);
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
  cpu::Subprogram program(*module.graph, {}, device.pool());
  cpu::SpecializationCache cache(device);
  const std::vector<Tensor> inputs{Tensor::of<float>({64, 1}, std::vector<float>(64, 1))};
  EXPECT_FLOAT_EQ(program.run(inputs, cache)[0].data<float>()[0], 64 * 43);
  EXPECT_EQ(device.arena().size(), sizeof(float) * 64 * 48 + kRedZone);
}

TEST(Specialization, LayersShareAPlanAndKeepTheirOwnWeights) {
  const Module module = parse(R"(
    g (float[1, 3] x) => (float[] y) <float[3, 3] u = {0, 1, 0, 0, 0, 2, 3, 0, 0}, float[3, 3] v = {-1, 0, 0, 0, 5, 0, 0, 0, 7},
                                      float one = {1}, float two = {2}> {
      a = MatMul (x, u)  b = Add (a, one)  c = MatMul (b, v)  d = Add (c, two)  e = MatMul (d, u)  y = Add (e, one)
    })");
  Device device({"test"});
  cpu::Subprogram program(*module.graph, {}, device.pool());
  cpu::SpecializationCache cache(device);
  const std::vector<Tensor> inputs{Tensor::of<float>({1, 3}, {1, -2, 3})};
  const Tensor y = program.run(inputs, cache)[0];
  // A scalar is part of its plan.
  EXPECT_EQ(cache.plan_count(), 3U);
  EXPECT_EQ(std::vector(y.data<float>().begin(), y.data<float>().end()), (std::vector<float>{-56, -7, 25}));
}

TEST(Specialization, AWeightOfAnyTypeIsNoPartOfAThunkButAShapeOperandIs) {
  const Module module = parse(R"(
    g (int64[1] x) => (int64[] y, int64[] z) <int64[9] u = {3, 1, 4, 1, 5, 0, 2, 6, 5}, int64[9] v = {2, 7, 1, 8, 2, 8, 1, 8, 3},
                                   int64[9] wide = {1, 1, 1, 1, 1, 1, 1, 1, 2}, int64[9] tall = {2, 1, 1, 1, 1, 1, 1, 1, 1}> {
      a = Gather (u, x)  b = Gather (v, a)  y = Expand (b, wide)  z = Expand (b, tall)
    })");
  Device device({"test"});
  cpu::Subprogram program(*module.graph, {}, device.pool());
  cpu::SpecializationCache cache(device);
  const std::vector<Tensor> inputs{Tensor::of<int64_t>({1}, {4})};
  EXPECT_EQ(program.run(inputs, cache)[1].data<int64_t>()[1], 8);
  // One Gather, and each Expand with the copy that makes it an output.
  EXPECT_EQ(cache.plan_count(), 5U);
}

TEST(Specialization, ASizeThatDependsOnDataIsPlannedOnceWhereverItComesUp) {
  const Module module = parse(R"(
    g (float[3] x, bool[3] p, bool[3] q) => (float[] y, float[] z)
      <float[1, 9] u = {1, 2, 3, 4, 5, 6, 7, 8, 9}, float[1, 9] v = {-1, 0, 0, 0, 0, 0, 0, 0, -10}, int64[1] one = {1}> {
      a = Compress (x, p)  n = Shape (a)  s = Concat <axis = 0> (n, one)  b = Reshape (a, s)
      c = MatMul (b, u)  y = ReduceSum (c)
      d = Compress (x, q)  m = Shape (d)  t = Concat <axis = 0> (m, one)  e = Reshape (d, t)
      f = MatMul (e, v)  z = ReduceSum (f)
    })");
  Device device({"test"});
  cpu::Subprogram program(*module.graph, {}, device.pool());
  cpu::SpecializationCache cache(device);
  const auto sums = [&](const std::vector<bool>& p, const std::vector<bool>& q) {
    std::vector<Tensor> inputs{Tensor::of<float>({3}, {1, -20, 300})};
    for (const auto* mask : {&p, &q})
      std::ranges::copy(*mask, inputs.emplace_back(DType::Bool, Sizes{3}).mutable_data<bool>().begin());
    const std::vector<Tensor> results = program.run(inputs, cache);
    return std::pair(floats_of(results[0])[0], floats_of(results[1])[0]);
  };
  EXPECT_EQ(sums({true, false, false}, {false, true, true}), std::pair(45.0F, -11.0F * 280));
  const size_t plans = cache.plan_count();
  // Each half now meets the size that the other had.
  EXPECT_EQ(sums({true, true, false}, {false, false, true}), std::pair(45.0F * -19, -11.0F * 300));
  EXPECT_EQ(cache.plan_count(), plans);
  EXPECT_EQ(sums({true, true, true}, {true, true, true}), std::pair(45.0F * 281, -11.0F * 281));
  EXPECT_EQ(cache.plan_count(), plans + plans / 2);
}

TEST(Specialization, EverNewSizesDoNotFillTheMemory) {
  const Module module = parse("g (float[n] x) => (float[] y) { a = Neg (x)  y = ReduceSum (a) }");
  Device device({"test"});
  cpu::Subprogram program(*module.graph, {}, device.pool());
  cpu::SpecializationCache cache(device);
  constexpr int64_t kSizes = 2000;
  const std::vector<float> ones(kSizes, 1);
  for (int64_t size = 1; size <= kSizes; ++size) {
    const std::vector<Tensor> y = program.run({Tensor::view(DType::Float32, {size}, ones.data())}, cache);
    ASSERT_EQ(floats_of(y[0])[0], static_cast<float>(-size));
  }
  EXPECT_LT(cache.plan_count(), kSizes);
}

TEST(Specialization, NorDoSizesThatAreRefused) {
  const Module module =
      parse("g (float[n] x, float[3] b) => (float[] y) { a = Softmax (x)  y = Add (a, b) }");
  Device device({"test"});
  cpu::Subprogram program(*module.graph, {}, device.pool());
  cpu::SpecializationCache cache(device);
  const std::vector<float> ones(300, 1);
  const auto view = [&](int64_t size) { return Tensor::view(DType::Float32, {size}, ones.data()); };
  for (int64_t size = 4; size < std::ssize(ones); ++size)
    EXPECT_THROW(program.run({view(size), view(3)}, cache), Error);
  EXPECT_LT(cache.plan_count(), 100U);
}

TEST(Specialization, APlanCountsForTheTablesThatItHolds) {
  const Module module = parse(R"(
    g (float[n] x) => (float[] y) <float[1] twice = {2}> { y = Resize <mode = "linear"> (x, , twice) })");
  Device device({"test"});
  cpu::Subprogram program(*module.graph, {}, device.pool());
  cpu::SpecializationCache cache(device);
  const std::vector<float> ones(50'020, 1);
  for (int64_t size = 50'000; size < std::ssize(ones); ++size) {
    program.run({Tensor::view(DType::Float32, {size}, ones.data())}, cache);
    // Each holds some megabytes of taps.
    ASSERT_LE(cache.plan_count(), 10U);
  }
}

}  // namespace
}  // namespace skewline
