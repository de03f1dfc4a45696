#include "backends/cpu/program/subprogram.h"
#include "backends/random_model.h"
#include "ir/tensor_storage.h"

namespace skewline {
namespace {

/// Two heads of width 24 share one head of keys.
constexpr const char* kJoined = R"(
  g (float[1, 2, n, 24] x, float[1, 1, n, 24] k, float[1, 1, n, 24] v, float[1, 1, past, 24] pk, float[1, 1, past, 24] pv)
    => (float[] y, float[] keys, float[] values)
    <int64[5] repeats = {1, 1, 2, 1, 1}, int64[1] two = {2}, int64[4] heads = {1, 2, -1, 24}> {
    q = Tanh (x)  keys = Concat <axis = 2> (pk, k)  values = Concat <axis = 2> (pv, v)
    ka = Unsqueeze (keys, two)  kb = Expand (ka, repeats)  kc = Reshape (kb, heads)
    va = Unsqueeze (values, two)  vb = Expand (va, repeats)  vc = Reshape (vb, heads)
    kt = Transpose <perm = [0, 1, 3, 2]> (kc)  s = MatMul (q, kt)  p = Softmax (s)  a = MatMul (p, vc)  y = Neg (a)
  })";

class GrowingCaches : public testing::Test {
 protected:
  using Tensors = std::vector<Tensor>;

  Tensor draw(int64_t heads, int64_t positions) {
    Tensor tensor(DType::Float32, {1, heads, positions, 24});
    for (float& element : tensor.mutable_data<float>()) element = std::sin(phase_ += 1.7F);
    return tensor;
  }

  /// Compares with the reference, which reads only clones, so that the caches stay unread.
  Tensors step(const Tensors& before, int64_t tokens) {
    const Tensors inputs{draw(2, tokens), draw(1, tokens), draw(1, tokens), before[1], before[2]};
    std::vector<Datum> copies;
    for (const Tensor& input : inputs) copies.emplace_back(input.clone());
    const std::vector<Datum> wanted = reference_->run(copies);
    Tensors results = program_.run(inputs, cache);
    for (size_t index = 0; index < wanted.size(); ++index) {
      EXPECT_EQ(results[index].shape(), wanted[index].tensor().shape());
      const std::vector<float> got = floats_of(results[index].clone());
      for (size_t place = 0; const float number : floats_of(wanted[index]))
        EXPECT_NEAR(got[place++], number, 1e-5);
    }
    return results;
  }

  Tensors start(int64_t positions) { return {{}, draw(1, positions), draw(1, positions)}; }

  Device device{{"test", 2}};
  cpu::SpecializationCache cache{device};

 private:
  Module module_ = lowered_for_cpu(parse(kJoined));
  cpu::Subprogram program_{*module_.graph, {}, device.pool()};
  std::unique_ptr<Program> reference_ = compile_for_reference(parse(kJoined), device);
  float phase_ = 0;
};

TEST_F(GrowingCaches, ATokenNeedsNoCopyAndNoPlan) {
  Tensors state = step(start(29), 1);
  const size_t plans = cache.size();
  for (int token = 0; token < 40; ++token) {
    const Tensors before = std::exchange(state, step(state, 1));
    EXPECT_TRUE(TensorStorage::lazy_source(before[1]) && TensorStorage::lazy_source(before[2]));
  }
  EXPECT_EQ(cache.size(), plans);
}

TEST_F(GrowingCaches, TwoContinuationsOfOnePastLeaveEachOtherAlone) {
  for (const int64_t length : {5, 32, 70}) {
    const Tensors past = step(start(0), length);
    const Tensors first = step(past, 2);
    const std::vector<float> keys = floats_of(first[1].clone());
    const std::vector<float> values = floats_of(first[2].clone());
    step(step(past, 140), 1);
    step(first, 3);
    EXPECT_EQ(floats_of(first[1]), keys);
    EXPECT_EQ(floats_of(first[2]), values);
  }
}

TEST_F(GrowingCaches, ACacheThatWasWrittenOrMixedUpIsReadAsItIs) {
  Tensors written = step(start(3), 4);
  written[2].mutable_data<float>()[7] = 9;
  step(written, 1);
  const Tensors one = step(start(3), 4);
  step({{}, one[2], one[1]}, 1);
  step({{}, step(start(3), 4)[1], step(start(3), 4)[2]}, 1);
}

}  // namespace
}  // namespace skewline
