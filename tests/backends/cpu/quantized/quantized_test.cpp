// The integer kernels under the address sanitizer, on microkernels that are not the default too.

#include <set>

#include "backends/cpu/quantized/product/pair_runs.h"
#include "backends/cpu/vector/targets.h"
#include "backends/ort/oracle.h"
#include "backends/random_model.h"
#include "ops/quantized.h"

namespace skewline {
namespace {

struct QuantizedTest : testing::Test {
  void TearDown() override {
    cpu::force_vector_target("");
    cpu::force_integer_microkernel("");
  }

  Tensor bell_weights(const Sizes& sizes, double spread) {
    Tensor weights(DType::Int8, sizes);
    std::normal_distribution<double> normal(0, spread);
    for (int8_t& weight : weights.mutable_data<int8_t>())
      weight = static_cast<int8_t>(std::clamp(normal(random), -128.0, 127.0));
    return weights;
  }

  /// Most are 0 or 255, which take sums furthest.
  Tensor extreme_codes(const Sizes& sizes) {
    Tensor codes(DType::UInt8, sizes);
    for (uint8_t& code : codes.mutable_data<uint8_t>())
      code = static_cast<uint8_t>(random() % 4 == 0 ? random() : random() % 2 * UINT8_MAX);
    return codes;
  }

  void expect_on_every_microkernel(const std::string& graph, const Tensor& x, const Tensor& w,
                                   const std::vector<int32_t>& want) {
    for (const std::string& target : cpu::vector_targets()) {
      cpu::force_vector_target(target);
      for (const cpu::IntegerMicrokernel* kernel : cpu::integer_microkernels()) {
        cpu::force_integer_microkernel(std::string(kernel->name));
        const auto program =
            cpu_backend().compile(lowered_for_cpu(with_weights(graph, {{"w", w}})), device, {});
        const Tensor got = program->run(std::vector<Datum>{x})[0].tensor();
        EXPECT_TRUE(std::ranges::equal(got.data<int32_t>(), want)) << kernel->name << ": " << graph;
      }
    }
  }

  std::set<cpu::PairRun::Kind> kinds_of_runs(double spread) {
    constexpr int64_t kQuads = 64;
    Tensor panel = bell_weights({kQuads, 16, 4}, spread);
    std::vector<cpu::PairRun> runs(kQuads);
    std::vector<uint8_t> orders(4 * kQuads);
    cpu::plan_pair_runs({panel.mutable_data<int8_t>().data(), 16, 1, kQuads}, runs.data(), orders.data());
    std::set<cpu::PairRun::Kind> kinds;
    for (const cpu::PairRun run : runs) {
      if (run.quads > 0) kinds.insert(run.kind);
    }
    return kinds;
  }

  std::mt19937 random{5};
  Device device{{"test", 2}};
};

TEST_F(QuantizedTest, ProductsAreExact) {
  constexpr int64_t kRows = 33;
  for (const auto& [depth, columns] : {std::pair<int64_t, int64_t>{307, 101}, {48, 55}, {3, 7}}) {
    for (const double spread : {4, 19, 40, 300}) {
      const Tensor x = extreme_codes({kRows, depth});
      const Tensor w = bell_weights({depth, columns}, spread);
      const auto codes = x.data<uint8_t>();
      const auto weights = w.data<int8_t>();
      std::vector<int32_t> want(kRows * columns);
      for (int64_t index = 0; index < std::ssize(want); ++index) {
        for (int64_t at = 0; at < depth; ++at)
          want[index] +=
              (codes[index / columns * depth + at] - 9) * (weights[at * columns + index % columns] + 2);
      }
      expect_on_every_microkernel(
          "g (uint8[33, " + std::to_string(depth) +
              "] x, int8[k, n] w) => (int32[33, n] y) <uint8 xz = {9}, int8 wz = {-2}>"
              "{ y = MatMulInteger (x, w, xz, wz) }",
          x, w, want);
    }
  }
}

TEST_F(QuantizedTest, ConvolutionsAreExact) {
  constexpr int64_t kChannels = 70;
  constexpr int64_t kLength = 37;
  constexpr int64_t kTaps = 3;
  for (const int64_t groups : {1, 2, 70}) {
    const int64_t each = kChannels / groups;
    const Tensor x = extreme_codes({1, kChannels, kLength});
    const Tensor w = bell_weights({kChannels, each, kTaps}, 50);
    const auto codes = x.data<uint8_t>();
    const auto weights = w.data<int8_t>();
    std::vector<int32_t> want(kChannels * kLength);
    for (int64_t index = 0; index < std::ssize(want); ++index) {
      const int64_t filter = index / kLength;
      for (int64_t at = 0; at < each * kTaps; ++at) {
        const int64_t place = index % kLength + at % kTaps - 1;
        if (place < 0 || place >= kLength) continue;
        want[index] += (codes[(filter / each * each + at / kTaps) * kLength + place] - 9) *
                       (weights[filter * each * kTaps + at] + 2);
      }
    }
    expect_on_every_microkernel(
        "g (uint8[1, 70, 37] x, int8[m, c, k] w) => (int32[1, 70, 37] y) <uint8 xz = {9}, int8 wz = {-2}>"
        "{ y = ConvInteger <pads = [1, 1], group = " +
            std::to_string(groups) + "> (x, w, xz, wz) }",
        x, w, want);
  }
}

TEST_F(QuantizedTest, AnLstmMatchesTheReference) {
  const auto layer = [] {
    Module module = parse_onnx_text(R"(<ir_version: 10, opset_import: ["" : 21, "com.microsoft" : 1]>
      g (float[2, 1, 3] x) => (float[2, 1, 1, 1] y)
        <int8[1, 3, 4] w = {9, -60, 33, 5, -7, 21, 40, -18, 63, 2, -45, 11}, int8[1, 1, 4] r = {-31, 8, 57, -12},
         float[1] s = {0.02}, int8[1] z = {0}> {
        y = com.microsoft.DynamicQuantizeLSTM <hidden_size = 1> (x, w, r, "", "", "", "", "", s, z, s, z) })");
    check_and_infer(module);
    return module;
  };
  const std::vector<Datum> inputs{random_floats({2, 1, 3}, random)};
  const auto want = floats_of(compile_as_oracle(layer(), device)->run(inputs)[0]);
  const auto got = floats_of(cpu_backend().compile(lowered_for_cpu(layer()), device, {})->run(inputs)[0]);
  ASSERT_EQ(got.size(), 2);
  for (size_t step = 0; step < got.size(); ++step) EXPECT_NEAR(got[step], want[step], 1e-5);
}

TEST_F(QuantizedTest, PackingProvesTheFastestExactRuns) {
  using enum cpu::PairRun::Kind;
  EXPECT_EQ(kinds_of_runs(15), std::set{Narrow});
  EXPECT_EQ(kinds_of_runs(36), std::set{Shuffled});
  EXPECT_EQ(kinds_of_runs(300), std::set{Widened});
}

TEST_F(QuantizedTest, ActivationsAndWeightsStayIn8Bits) {
  const Module module = lowered_for_cpu(with_weights(
      R"(g (uint8[1, 8, 9, 9] x, int8[8, 8, 3, 3] w, int8[8, 1, 3, 3] wd) => (uint8[1, 16, 2, 2] y)
         <float s = {0.5}, float t = {0.3}, uint8 z = {7}> {
           v = DequantizeLinear (w, s)  vd = DequantizeLinear (wd, s)  f = DequantizeLinear (x, s, z)
           a = Conv <pads = [1, 1, 1, 1]> (f, v)  r = Relu (a)
           aq = QuantizeLinear (r, t, z)  af = DequantizeLinear (aq, t, z)
           b = Conv <pads = [1, 1, 1, 1], group = 8> (af, vd)
           bq = QuantizeLinear (b, t, z)  bf = DequantizeLinear (bq, t, z)
           c = Add (bf, af)  cq = QuantizeLinear (c, s, z)  cf = DequantizeLinear (cq, s, z)
           d = MaxPool <kernel_shape = [8, 8]> (cf)  dq = QuantizeLinear (d, s, z)  df = DequantizeLinear (dq, s, z)
           e = AveragePool <kernel_shape = [8, 8]> (cf)
           eq = QuantizeLinear (e, t, z)  ef = DequantizeLinear (eq, t, z)
           j = Concat <axis = 1> (df, ef)  y = QuantizeLinear (j, s, z) })",
      {{"w", bell_weights({8, 8, 3, 3}, 40)}, {"wd", bell_weights({8, 1, 3, 3}, 40)}}));
  for (Node* node : module.graph->nodes()) {
    EXPECT_EQ(node->output()->dtype, DType::UInt8) << print(*module.graph);
    EXPECT_FALSE(node->is(kQuantizedAdd)) << "it belongs in the epilogue";
  }
}

TEST_F(QuantizedTest, ADynamicQuantizationServesAllItsReaders) {
  const Module module = lowered_for_cpu(with_weights(
      R"(g (float[3, 8] x, int8[8, 8] wa, int8[8, 8] wb) => (float[3, 8] y) <float s = {0.5}> {
           p, ps, pz = DynamicQuantizeLinear (x)  q, qs, qz = DynamicQuantizeLinear (x)
           a = MatMulInteger (p, wa, pz)  af = Cast <to = 1> (a)  as = Mul (ps, s)  ar = Mul (af, as)
           b = MatMulInteger (q, wb, qz)  bf = Cast <to = 1> (b)  bs = Mul (qs, s)  br = Mul (bf, bs)
           y = Add (ar, br) })",
      {{"wa", bell_weights({8, 8}, 40)}, {"wb", bell_weights({8, 8}, 40)}}));
  EXPECT_EQ(module.graph->nodes().size(), 3) << print(*module.graph);
}

}  // namespace
}  // namespace skewline
