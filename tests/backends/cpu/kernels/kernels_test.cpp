// Every kernel at odd sizes, in C++, so that the address sanitizer sees them all.

#include <cmath>
#include <numeric>
#include <set>

#include "backends/cpu/kernels/kernel.h"
#include "backends/cpu/vector/targets.h"
#include "backends/ort/oracle.h"
#include "backends/random_model.h"
#include "ir/copy.h"
#include "ir/elements.h"
#include "ops/checks.h"
#include "ops/families/recode.h"
#include "ops/families/sampling.h"
#include "ops/fused.h"
#include "ops/gradients/training_ops.h"
#include "ops/windows.h"
#include "planner/memory_plan.h"

namespace skewline {
namespace {

struct Case {
  /// Those that start with w are weights, and those that start with i are indices, of -2 to 2.
  const char* inputs;
  const char* nodes;
  const char* constants = "";
  /// As a share of the largest result.
  double tolerance = 2e-5;
};

const std::vector<Case> kConvolutions{
    {"float[2, 7, 5, 9] x, float[35, 7, 1, 1] w, float[35] wb", "c = Conv (x, w, wb)  y = Relu (c)"},
    {"float[2, 7, 9, 11] x, float[7, 7, 1, 1] wa, float[19, 7, 1, 1] w",
     "m = Conv (x, wa)  g = GlobalAveragePool (m)  s = Mul (m, g)  y = Conv (s, w)"},
    {"float[1, 7, 9, 11] x, float[19, 7, 1, 1] w", "y = Conv <strides = [2, 3]> (x, w)"},
    {"float[2, 19, 7, 9] x, float[19, 1, 3, 3] w, float[19] wb",
     "c = Conv <group = 19, pads = [1, 1, 1, 1]> (x, w, wb)  y = Add (c, x)"},
    {"float[1, 5, 23] x, float[5, 1, 5] w",
     "y = Conv <group = 5, dilations = [2], strides = [3], pads = [4, 1]> (x, w)"},
    {"float[1, 17, 7, 5] x, float[19, 17, 3, 3] w, float[19] wb",
     "c = Conv <pads = [1, 0, 1, 2]> (x, w, wb)  y = Tanh (c)"},
    {"float[1, 17, 15, 13] x, float[17, 17, 3, 3] w",
     "c = Conv <pads = [1, 1, 1, 1]> (x, w)  y = Add (c, x)"},
    {"float[2, 17, 27, 25] x, float[21, 17, 3, 3] w", "y = Conv (x, w)"},
    {"float[1, 3, 23, 19] x, float[37, 3, 5, 3] w",
     "y = Conv <strides = [2, 1], pads = [2, 1, 2, 3], dilations = [1, 2]> (x, w)"},
    {"float[1, 3, 3, 4, 5] x, float[67, 3, 2, 3, 2] w", "y = Conv <pads = [1, 0, 1, 0, 1, 0]> (x, w)"},
    {"float[1, 3, 67, 65] x, float[35, 3, 1, 1] wa, float[35, 1, 3, 3] wb, float[5, 35, 1, 1] wc",
     "a = Conv (x, wa)  r = Relu (a)  d = Conv <group = 35, pads = [1, 1, 1, 1]> (r, wb)  y = Conv (d, wc)"},
    {"float[1, 3, 67, 65] x, float[35, 3, 1, 1] wa, float[3, 35, 1, 1] wb",
     "a = Conv (x, wa)  r = Relu (a)  b = Conv (r, wb)  y = Add (b, x)"},
    {"float[1, 16, 3, 23] x, float[16, 1, 3, 7] wa, float[16, 1, 1, 5] wb",
     "a = Conv <group = 16, pads = [1, 3, 1, 3]> (x, wa)  y = Conv <group = 16, strides = [1, 2]> (a, wb)"},
    {"float[1, 3, 9, 53] x, float[19, 3, 2, 3] w", "y = Conv <pads = [1, 2, 0, 1]> (x, w)"},
    {"float[1, 17, 463] x, float[19, 17, 5] w", "y = Conv <dilations = [2], pads = [3, 5]> (x, w)"},
    {"float[1, 5, 3, 7] x, float[5, 3, 4, 4] w",
     "y = ConvTranspose <strides = [2, 2], pads = [1, 1, 1, 1]> (x, w)"},
    {"float[2, 6, 3, 7] x, float[6, 5, 3, 2] w",
     "y = ConvTranspose <group = 2, strides = [2, 3], dilations = [1, 2], pads = [1, 0, 2, 1]> (x, w)"},
};

const std::vector<Case> kOthers{
    {"float[3, 7, 67] a, float[7, 1] b, float[67] c",
     "p = Mul (a, b)  q = Sigmoid (p)  m = Less (q, c)  y = Where (m, a, q)"},
    {"float[531] a",
     "b = Erf (a)  c = Add (b, a)  d = Tanh (c)  e = Mul (d, b)  f = Exp (e)  g = Sub (f, c)  h = Abs (g)  j "
     "= Sqrt (f)"
     "  k = Max (j, h)  l = Neg (k)  m = Sin (l)  n = Div (m, f)  o = Relu (n)  p = Add (o, e)  q = Cos (p)  "
     "y = Mul (q, d)"},
    {"int64[5, 7] ia, float[7] b", "s = Mul (ia, ia)  c = Cast <to = 1> (s)  y = Add (c, b)"},
    {"float[13, 37] a, float[37, 41] w, float[41] wb", "p = MatMul (a, w)  q = Add (p, wb)  y = Gelu (q)"},
    {"float[1, 1031] a, float[19, 1031] w", "y = Gemm <transB = 1> (a, w)"},
    {"float[37, 13] a, float[37, 19] b, float[13, 19] c", "y = Gemm <transA = 1> (a, b, c)"},
    {"float[13, 37] a, float[37, 41] w, float[37, 5] wk",
     "p = MatMul (a, w)  q = MatMul (a, wk)  y = Concat <axis = 1> (p, q)"},
    {"float[2, 1, 7, 5] a, float[3, 5, 19] b", "y = MatMul (a, b)"},
    {"float[2, 13, 3, 5] q, float[2, 17, 3, 5] k, float[2, 17, 3, 7] v, float[2, 1, 1, 17] m",
     "a = Transpose <perm = [0, 2, 1, 3]> (q)  b = Transpose <perm = [0, 2, 3, 1]> (k)  c = Transpose <perm "
     "= [0, 2, 1, 3]> (v)"
     "  s = MatMul (a, b)  t = Add (s, m)  p = Softmax (t)  o = MatMul (p, c)  y = Transpose <perm = [0, 2, "
     "1, 3]> (o)"},
    {"int64[5, 7] ia, int64[7, 19] ib", "p = MatMul (ia, ib)  y = Cast <to = 1> (p)"},
    {"float[3, 7, 19] a", "s = Softmax <axis = 1> (a)  y = LogSoftmax (s)"},
    {"float[5, 37] a, float[37] wa, float[37] wb", "y = LayerNormalization (a, wa, wb)"},
    {"float[7, 19] a", "e = Exp (a)  s = ReduceSum (e, last)  y = Div (a, s)", "int64[1] last = {-1}"},
    {"float[3, 7, 19] a",
     "m = ReduceMax (a, one)  s = CumSum (a, two)  t = Add (m, s)  y = ReduceMean (t, ends)",
     "int64[1] one = {1}, int64 two = {2}, int64[2] ends = {0, 2}"},
    {"float[3, 7, 19] a",
     "v, at = TopK (a, k)  m = ArgMax <axis = 1> (v)  c = Cast <to = 1> (m)  y = Add (c, v)",
     "int64[1] k = {5}"},
    {"float[2, 19, 7, 9] x",
     "m = MaxPool <kernel_shape = [3, 2], pads = [1, 1, 1, 0], strides = [2, 1]> (x)"
     "  y = AveragePool <kernel_shape = [2, 3], pads = [0, 1, 1, 1]> (m)"},
    {"float[2, 3, 7, 9] x", "y = LpPool <kernel_shape = [3, 2], strides = [2, 2]> (x)"},
    {"float[1, 3, 5, 7] x", R"(y = Resize <mode = "linear"> (x, "", "", sizes))",
     "int64[4] sizes = {1, 3, 11, 5}"},
    {"float[3, 7, 19] a",
     "t = Transpose <perm = [2, 0, 1]> (a)  s = Slice (t, from, to, axes, steps)  y = Tile (s, copies)",
     "int64[2] from = {17, 1}, int64[2] to = {0, 7}, int64[2] axes = {0, 2}, int64[2] steps = {-3, 2}, "
     "int64[3] copies = {1, 2, 3}"},
    {"float[5, 1, 7] a",
     "e = Expand (a, to)  l, r = Split <axis = 2> (e, lengths)  c = Concat <axis = 2> (r, l, r)  p = Pad (c, "
     "pads)  y = Trilu (p)",
     "int64[3] to = {5, 3, 7}, int64[2] lengths = {2, 5}, int64[6] pads = {0, 1, 2, 1, 0, 3}"},
    {"float[5, 7, 3] a, int64[3, 3] ia, int64[5, 2] ib",
     "g = Gather <axis = 1> (a, ia)  y = GatherND (g, ib)"},
    {"float[5, 7] a, int64[5, 3] ia",
     R"(g = GatherElements <axis = 1> (a, ia)  y = ScatterElements <axis = 1, reduction = "add"> (a, ia, g))"},
    {"float[3, 7] a, int64[3] ia",
     "s = Shape (a)  z = ConstantOfShape (s)  n = Gather (s, one)  r = Range (zero, n, one)  f = Cast <to = "
     "1> (r)"
     "  h = OneHot (ia, n, values)  y = Sum (z, f, h)",
     "int64 zero = {0}, int64 one = {1}, float[2] values = {-1, 3}"},
    {"float[5, 7] a, int64[3, 1] ia, float[3, 7] b", R"(y = ScatterND <reduction = "mul"> (a, ia, b))"},
    {"float[2, 3, 7, 9] x",
     "m, at = MaxPool <kernel_shape = [2, 3], strides = [2, 3]> (x)  s = Shape (x)"
     "  y = MaxUnpool <kernel_shape = [2, 3], strides = [2, 3]> (m, at, s)"},
    {"float[2, 3, 5, 7] x, float[2, 19, 17, 2] grid", R"(y = GridSample <mode = "cubic"> (x, grid))"},
    {"float[2, 19, 3, 5, 7] x, float[2, 5, 7, 9, 3] grid", "y = GridSample (x, grid)"},
    {"float[2, 19, 5, 7] x, float[19] w",
     "n = InstanceNormalization (x, w, w)  p = MaxPool <kernel_shape = [2, 1]> (n)  y = "
     "InstanceNormalization (p, w, w)"},
    {"float[2, 67, 5, 7] x, float[19, 67, 3, 3] w",
     "y = Conv <dilations = [5, 5], pads = [5, 5, 5, 5]> (x, w)"},
    {"float[2, 17, 3, 5, 7] x, float[19, 17, 3, 3, 3] w",
     "y = Conv <dilations = [1, 2, 3], pads = [1, 2, 3, 1, 2, 3]> (x, w)"},
    {"float[3, 5, 37] a", R"(y = Pad <mode = "reflect"> (a, pads))", "int64[6] pads = {0, 3, 2, 1, 0, 3}"},
    {"float[2, 15, 1] a", "y = DFT (a)"},
    {"float[1, 37, 1] a, float[9] w", "y = STFT (a, hop, w)", "int64 hop = {5}"},
    {"float[3, 2, 5] a, float[2, 76, 5] w, float[2, 76, 19] wr, float[2, 152] wb, float[2, 57] wp",
     R"(y = LSTM <hidden_size = 19, direction = "bidirectional"> (a, w, wr, wb, lengths, "", "", wp))",
     "int32[2] lengths = {2, 3}"},
    {"float[3, 7, 5] a, float[1, 57, 5] k, float[1, 57, 19] r, float[1, 7, 19] h",
     R"(y = GRU <hidden_size = 19> (a, k, r, "", "", h))"},
    {"float[5, 7] a", "m = Greater (a, zero)  at = NonZero (m)  t = Transpose (at)  y = GatherND (a, t)",
     "float zero = {0}"},
    {"float[5, 7] a, float[7] b",
     "m = Greater (b, zero)  c = Compress <axis = 1> (a, m)  y = Unique <axis = 1> (c)", "float zero = {0}"},
    {"float[2, 19, 4] a, float[2, 3, 19] b",
     "s = NonMaxSuppression (a, b, most, overlap)  y = Cast <to = 1> (s)",
     "int64[1] most = {7}, float[1] overlap = {0.2}"},
    {"float[2, 18, 15] a", "y = Col2Im <strides = [2, 1], pads = [1, 0, 1, 0]> (a, image, block)",
     "int64[2] image = {5, 7}, int64[2] block = {2, 3}"},
    {"float[2, 3, 5, 7] x, float[3, 4] boxes",
     "y = RoiAlign <output_height = 3, output_width = 2, spatial_scale = 9.0, sampling_ratio = 2> (x, boxes, "
     "owners)",
     "int64[3] owners = {1, 0, 1}"},
    {"float[3, 5, 5] a", "y = Det (a)"},
    {"float[5, 7] a", "n = Cast <to = 17> (a)  y = Cast <to = 1> (n)"},
    {"float[5, 7] a", "y = Elu (a)"},
};

/// With these scales, no sum is rounded.
constexpr const char* kGrids = "float s = {0.0078125}, float t = {0.0625}, uint8 z = {131}, int8 wz = {-2}";
const std::vector<Case> kQuantized{
    {"float[2, 19, 7, 9] x, float[19, 19, 3, 3] w, float[19, 1, 3, 3] wd",
     "q = QuantizeLinear (x, s, z)  f = DequantizeLinear (q, s, z)"
     "  k = QuantizeLinear (w, s, wz)  v = DequantizeLinear (k, s, wz)  c = Conv <pads = [1, 1, 1, 1]> (f, v)"
     "  cq = QuantizeLinear (c, t, z)  cf = DequantizeLinear (cq, t, z)"
     "  kd = QuantizeLinear (wd, s, wz)  vd = DequantizeLinear (kd, s, wz)"
     "  d = Conv <group = 19, pads = [1, 1, 1, 1]> (cf, vd)"
     "  dq = QuantizeLinear (d, t, z)  df = DequantizeLinear (dq, t, z)"
     "  a = Add (df, f)  aq = QuantizeLinear (a, t, z)  y = DequantizeLinear (aq, t, z)",
     kGrids},
    {"float[2, 19, 7, 9] x",
     "q = QuantizeLinear (x, s, z)  f = DequantizeLinear (q, s, z)"
     "  a = Add (f, f)  aq = QuantizeLinear (a, t, z)  af = DequantizeLinear (aq, t, z)"
     "  m = MaxPool <kernel_shape = [3, 2], pads = [1, 1, 1, 0]> (af)"
     "  mq = QuantizeLinear (m, t, z)  mf = DequantizeLinear (mq, t, z)"
     "  p = AveragePool <kernel_shape = [2, 2]> (mf)  pq = QuantizeLinear (p, t, z)"
     "  pf = DequantizeLinear (pq, t, z)  y = GlobalAveragePool (pf)",
     kGrids},
    // The reference's products of unsigned and signed bytes saturate.
    {"float[3, 7, 19] a, float[3, 19, 5] b",
     "q, qs, qz = DynamicQuantizeLinear (a)  k = QuantizeLinear (b, s, z)  p = MatMulInteger (q, k, qz, z)"
     "  y = DequantizeLinear (p, qs)",
     kGrids},
};

const std::vector<Case> kOfLanguageModels{
    {"float[1, 90] a, uint8[19, 3, 16] w, float[57] ws",
     "y = com.microsoft.MatMulNBits <K = 90, N = 19, bits = 4, block_size = 32> (a, w, ws)"},
    {"float[53, 90] a, uint8[19, 6, 16] w, float[114] ws",
     "p = com.microsoft.MatMulNBits <K = 90, N = 19, bits = 8, block_size = 16> (a, w, ws)  y = Relu (p)"},
    {"float[1, 90] a, uint8[35, 3, 16] w, float[105] ws, uint8[70] wz",
     "y = com.microsoft.MatMulNBits <K = 90, N = 35, bits = 4, block_size = 32, accuracy_level = 4> (a, w, "
     "ws, wz)",
     "", 2e-2},
    {"float[53, 90] a, uint8[35, 2, 32] w, float[70] ws",
     "y = com.microsoft.MatMulNBits <K = 90, N = 35, bits = 4, block_size = 64, accuracy_level = 4> (a, w, "
     "ws)",
     "", 2e-2},
    {"uint8[5, 32] w, int64[3, 2] ia, float[5, 2] ws",
     "y = com.microsoft.GatherBlockQuantized <block_size = 32, gather_axis = 0, quantize_axis = 1> (w, ia, "
     "ws)"},
    {"float[1, 5, 96] q, float[1, 5, 48] k, float[1, 5, 48] v, float[1, 2, 33, 24] pk, float[1, 2, 33, 24] "
     "pv",
     "y, keys, values = com.microsoft.GroupQueryAttention <num_heads = 4, kv_num_heads = 2> (q, k, v, pk, "
     "pv, last, all)",
     "int32[1] last = {37}, int32 all = {38}"},
};

void expect_close(const std::vector<float>& got, const std::vector<float>& want, double tolerance) {
  ASSERT_EQ(got.size(), want.size());
  ASSERT_FALSE(want.empty());
  const float scale = std::abs(std::ranges::max(want, {}, [](float value) { return std::abs(value); }));
  for (size_t index = 0; index < want.size(); ++index)
    ASSERT_NEAR(got[index], want[index], tolerance * scale) << "at " << index;
}

struct KernelsTest : testing::Test {
  void SetUp() override { cpu::force_pairing(false); }
  void TearDown() override {
    cpu::force_vector_target("");
    cpu::force_pairing(std::nullopt);
  }

  /// Runs the graph on each vector target, beside ONNX Runtime with its optimizations off.
  void check(const Case& given) {
    SCOPED_TRACE(given.nodes);
    const std::string graph = std::string("g (") + given.inputs + ") => (float[] y) " +
                              (*given.constants ? std::string("<") + given.constants + ">" : "") + "{" +
                              given.nodes + "}";
    std::map<std::string, Tensor> weights;
    std::vector<Datum> inputs;
    const Module declared = parse_unchecked(graph);
    for (const Value* input : declared.graph->inputs()) {
      Tensor tensor = random_floats(input->sizes().value(), random);
      if (input->name.starts_with('i')) {
        tensor = Tensor(DType::Int64, tensor.shape());
        for (int64_t& index : tensor.mutable_data<int64_t>()) index = static_cast<int64_t>(random() % 5) - 2;
      }
      if (input->dtype == DType::UInt8) {
        tensor = Tensor(DType::UInt8, tensor.shape());
        for (uint8_t& code : tensor.mutable_data<uint8_t>()) code = static_cast<uint8_t>(random());
      }
      if (input->name.starts_with('w'))
        weights[input->name] = tensor;
      else
        inputs.emplace_back(tensor);
    }
    const std::vector<float> want =
        floats_of(compile_as_oracle(with_weights(graph, weights), device)->run(inputs)[0]);
    for (const std::string& target : targets) {
      SCOPED_TRACE(target);
      cpu::force_vector_target(target);
      Module module = lowered_for_cpu(with_weights(graph, weights));
      for (const Node* node : module.graph->nodes())
        kernels_run.insert(node->is(kFused) ? fused_kind(*node) : node->type);
      const WeightStore store;
      const auto program = cpu_backend().compile(std::move(module), device, store);
      expect_close(floats_of(program->run(inputs)[0]), want, given.tolerance);
      for (const auto& [name, weight] : weights) {
        for (const PackedWeight& packed : store.packings_of(weight))
          formats.insert(packed.layout.format.data());
      }
    }
  }

  /// Runs one of the operators that have no name in a file.
  Tensor run_internal(std::string_view type, const Attributes& attributes,
                      const std::vector<Tensor>& operands) {
    Module module{.opsets = {{"", 21}}};
    std::vector<Value*> inputs;
    for (const Tensor& operand : operands)
      inputs.push_back(module.graph->add_input({"x", {operand.dtype(), shape_from(operand.shape())}}));
    Node& node =
        module.graph->add_node({.type = std::string(type), .version = 21, .attributes = attributes}, inputs);
    update_facts(node);
    module.graph->add_output({"y"}, node.output());
    return cpu_backend()
        .compile(std::move(module), device, {})
        ->run(std::vector<Datum>(operands.begin(), operands.end()))[0]
        .tensor();
  }

  /// Once one is forced, no other is listed.
  const std::vector<std::string> targets = cpu::vector_targets();
  std::mt19937 random{7};
  Device device{{"test", 2}};
  std::set<std::string> kernels_run;
  std::set<std::string> formats;
};

TEST_F(KernelsTest, GroupsAndComputedWeightsGoToOneDnn) {
  check({"float[2, 6, 7, 9] x, float[9, 2, 3, 2] w, float[9] wb",
         "c = Conv <group = 3> (x, w, wb)  y = Relu (c)"});
  check({"float[1, 5, 7, 9] x, float[3, 5, 3, 3] k", "y = Conv (x, k)"});
  EXPECT_EQ(formats, std::set<std::string>{"oneDNN"});
}

TEST_F(KernelsTest, PairedProductsStayWithinTheirOperands) {
  cpu::force_pairing(true);
  check({"float[61, 1031] x, float[1031, 195] w, float[195] wb, float[61, 195] r",
         "p = MatMul (x, w)  s = Add (p, wb)  y = Add (s, r)"});
  check({"float[3, 341] x, float[341, 209] w, float[209] wb", "p = MatMul (x, w)  y = Add (p, wb)"});
  EXPECT_EQ(formats, std::set<std::string>{"scaled panels"});
}

TEST_F(KernelsTest, SlidingWindowsStayWithinTheirRows) {
  check({"float[1, 19, 3, 9] x, float[19, 1, 5, 5] w", "y = Conv <group = 19, pads = [2, 2, 2, 2]> (x, w)"});
  check({"float[1, 20, 4, 15] x, float[20, 4, 3, 3] w, float[20] wb",
         "y = Conv <group = 5, strides = [2, 2], pads = [1, 1, 1, 1]> (x, w, wb)"});
  EXPECT_EQ(formats, std::set<std::string>{"f32 depthwise"});
}

TEST_F(KernelsTest, EveryFamilyAndAlgorithmMatchesTheReferenceAtOddSizes) {
  for (const Case& given : kConvolutions) check(given);
  EXPECT_EQ(formats,
            (std::set<std::string>{"f32 depthwise", "f32 panels", "f32 winograd 2", "f32 winograd 4"}));
  for (const Case& given : kOthers) check(given);
  for (const Case& given : kQuantized) check(given);
  // quantized_test.cpp has the model that imports its domain.
  kernels_run.emplace("DynamicQuantizeLSTM");
  // Only training makes the first two, and the third is a name for a loop that Swish shares.
  kernels_run.insert({std::string(kConvDataGradient), std::string(kDropoutMask), "QuickGelu"});
  // The tests of gradients run these, which only training makes.
  for (const OpInfo& op : training_ops()) kernels_run.emplace(op.type);
  // These have a test of their own, since the reference draws other numbers.
  kernels_run.insert({"RandomNormal", "Bernoulli", "Multinomial"});
  // So have these, which the reference lacks.
  kernels_run.insert({std::string(kDeformedWindows), "TensorScatter", "BitCast"});
  for (const Case& given : kOfLanguageModels) check(given);
  // The tests of text generation run these, which only a language model makes.
  kernels_run.insert({"columns", "skewline.CachedAttention"});
  const Tensor sizes = int64_list({3, 1});
  EXPECT_TRUE(identical(run_internal(kPositiveSizes, {}, {sizes}), sizes));
  kernels_run.emplace(kPositiveSizes);
  for (const cpu::KernelInfo& kernel : cpu::all_kernels()) {
    EXPECT_TRUE(std::ranges::any_of(
        kernel.names, [&](std::string_view name) { return kernels_run.contains(std::string(name)); }))
        << "no case runs the kernel of " << kernel.names.front();
  }
}

double dot(const Tensor& a, const Tensor& b) {
  double sum = 0;
  for (int64_t index = 0; index < a.size(); ++index)
    sum += double{a.data<float>()[index]} * b.data<float>()[index];
  return sum;
}

// For y = f(x), with f linear around x, the gradient g of any dy has <g, x> = <dy, y>.
TEST_F(KernelsTest, GradientsAreTheAdjointsOfTheirOperators) {
  const Attributes window{{"kernel_shape", Ints{3, 2}}, {"pads", Ints{1, 1, 1, 0}}, {"strides", Ints{2, 1}}};
  for (const Sizes& image : {Sizes{2, 7, 9, 19}, Sizes{3, 1, 1, 5}}) {
    const Tensor x = random_floats(image, random);
    const Tensor w = random_floats({7, image.back(), 3, 2}, random);
    const Tensor y = run_internal(kChannelsLastConv, window, {x, w});
    const Tensor dy = random_floats(y.shape(), random);
    EXPECT_NEAR(dot(run_internal(kConvDataGradient, window, {x, w, dy}), x), dot(dy, y), 1e-3);
    EXPECT_NEAR(dot(run_internal(kConvWeightGradient, window, {x, w, dy}), w), dot(dy, y), 1e-3);
    for (const auto& [pool, gradient] : {std::pair{kChannelsLastMaxPool, kMaxPoolGradient},
                                         {kChannelsLastAveragePool, kAveragePoolGradient}}) {
      const Tensor pooled = run_internal(pool, window, {x});
      const Tensor change = random_floats(pooled.shape(), random);
      EXPECT_NEAR(dot(run_internal(gradient, window, {x, change}), x), dot(change, pooled), 1e-3);
    }
  }
}

TEST_F(KernelsTest, RandomNumbersHaveTheirMeans) {
  const auto mean = [](const Tensor& drawn) {
    const std::vector<double> numbers = numbers_of(drawn).value();
    return std::reduce(numbers.begin(), numbers.end()) / static_cast<double>(numbers.size());
  };
  const Attribute seed{"seed", 1.0F};
  const Tensor uniform = run_internal("RandomUniform", {seed, {"shape", Ints{37, 101}}}, {});
  EXPECT_NEAR(mean(uniform), 0.5, 0.02);
  EXPECT_NEAR(mean(run_internal("RandomNormalLike", {seed, {"mean", -3.0F}}, {uniform})), -3, 0.06);
  EXPECT_NEAR(mean(run_internal("Bernoulli", {{"seed", 2.0F}}, {uniform})), 0.5, 0.03);
  const Tensor logarithms = Tensor::of<float>({1, 3}, {0, -INFINITY, std::log(3.0F)});
  EXPECT_NEAR(mean(run_internal("Multinomial", {seed, {"sample_size", int64_t{3001}}}, {logarithms})), 1.5,
              0.06);
}

TEST_F(KernelsTest, WindowsWithWholeOffsetsAreThoseOfAPlainConvolution) {
  const Tensor x = random_floats({1, 2, 3, 5}, random);
  // The first window is moved one place on, and the second out of the image.
  const Tensor offsets = Tensor::of<float>({1, 2, 1, 2}, {0, 0, 1, 9});
  const Tensor windows =
      run_internal(kDeformedWindows, {{"kernel_shape", Ints{1, 1}}, {"strides", Ints{2, 2}}}, {x, offsets});
  std::vector<float> want(10);
  std::ranges::copy(x.data<float>().subspan(5, 5), want.begin());
  EXPECT_EQ(floats_of(windows), want);
}

TEST_F(KernelsTest, ACacheIsWrittenAroundItsEnd) {
  const Tensor cache =
      run_internal("TensorScatter", {{"axis", int64_t{1}}, {"mode", std::string("circular")}},
                   {Tensor::of<float>({2, 3}, {1, 2, 3, 4, 5, 6}),
                    Tensor::of<float>({2, 2}, {-1, -2, -3, -4}), int64_list({2, 1})});
  EXPECT_EQ(floats_of(cache), (std::vector<float>{-2, 2, -1, 4, -3, -4}));
}

TEST_F(KernelsTest, NarrowIntegersAndBitPatternsKeepTheirNumbers) {
  const auto to = [](DType dtype) { return Attributes{{"to", static_cast<int64_t>(dtype)}}; };
  const Tensor nibbles = run_internal(kRecode, to(DType::Int4), {Tensor::of<double>({3}, {-8, 7, 9})});
  EXPECT_EQ(floats_of(run_internal(kRecode, to(DType::Float32), {nibbles})), (std::vector<float>{-8, 7, -7}));
  EXPECT_EQ(floats_of(run_internal("BitCast", to(DType::Float32), {Tensor::of<int32_t>({1}, {0x40400000})})),
            std::vector<float>{3});
}

TEST_F(KernelsTest, HalfWeightsTakeTwoBytesEach) {
  const Tensor floats = random_floats({301, 275}, random);
  const Tensor x = random_floats({7, 301}, random);
  for (const DType half : {DType::Float16, DType::BFloat16}) {
    const Tensor weights = run_internal("Cast", {{"to", static_cast<int64_t>(half)}}, {floats});
    const std::string type = half == DType::Float16 ? "float16" : "bfloat16";
    Module module = lowered_for_cpu(with_weights(
        "g (float[7, 301] x, " + type +
            "[301, 275] w) => (float[] y) { h = CastLike (x, w)  p = MatMul (h, w)  y = Cast <to = 1> (p) }",
        {{"w", weights}}));
    size_t bytes = 0;
    for (const Node* node : module.graph->nodes()) {
      bytes += cpu_backend().loaded_bytes(*node, weights_of(*node));
    }
    EXPECT_GE(bytes, weights.byte_size());
    EXPECT_LT(bytes, weights.byte_size() * 9 / 8);
    const std::vector<float> got =
        floats_of(cpu_backend().compile(std::move(module), device, {})->run(std::vector<Datum>{x})[0]);
    const std::vector<float> want = floats_of(run_internal("MatMul", {}, {x, floats}));
    for (size_t index = 0; index < want.size(); ++index) ASSERT_NEAR(got[index], want[index], 0.2);
  }
}

TEST_F(KernelsTest, ADropoutMaskDropsItsRatio) {
  const Tensor mask = run_internal(
      kDropoutMask, {{"stream", int64_t{0}}},
      {Tensor::of<int64_t>({2}, {37, 101}), Tensor::of<int64_t>({}, {5}), Tensor::of<float>({}, {0.25F})});
  EXPECT_NEAR(static_cast<double>(std::ranges::count(mask.data<bool>(), false)) / (37 * 101), 0.25, 0.03);
}

}  // namespace
}  // namespace skewline
