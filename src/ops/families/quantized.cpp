#include "ops/quantized.h"

#include "base/fail.h"
#include "ir/dtype.h"
#include "ops/axes.h"
#include "ops/families/arity.h"
#include "ops/operator_table.h"
#include "ops/windows.h"

// A quantized operator has the shape and the work of the float operator that it stands for.
namespace skewline {
namespace {

using Operands = std::vector<const Facts*>;

const OpInfo& info_of(std::string_view type) { return *find_op({std::string(type)}); }

/// What the operator `type` makes of these operands, under the attributes of `op`.
Facts result_like(std::string_view type, const OpView& op, Operands operands, DType dtype) {
  Facts result;
  info_of(type).infer(OpView(op.node, std::move(operands)), {&result, 1});
  return {{dtype, result.shape}};
}

/// ONNX has no schema for Microsoft's operators, so their inference checks the signature too.
void require_signature(const OpView& op, std::initializer_list<size_t> needed, size_t most) {
  for (const size_t slot : needed) op[slot];
  if (op.input_count() > most || op.node.output_count() != 1)
    fail("it takes at most {} inputs and gives one output", most);
}

bool may_be_single(const Facts& x) { return !x.shape || !product(*x.shape).differs_from(1); }

void require_single(const OpView& op, std::initializer_list<size_t> slots) {
  for (const size_t slot : slots) {
    if (op.has(slot) && !may_be_single(op[slot]))
      fail("its input {}, {}, must have one element", slot, op[slot].to_string());
  }
}

void require_per_channel(const OpView& op, std::initializer_list<size_t> slots, const Dim& channels) {
  for (const size_t slot : slots) {
    if (op.has(slot) && !may_be_single(op[slot]) && product(*op[slot].shape).differs_from(channels))
      fail("its input {}, {}, does not fit {} channels", slot, op[slot].to_string(), channels.to_string());
  }
}

void require_fitting_scales(const OpView& op) {
  const Facts& x = op[0];
  const Facts& scale = op[1];
  if (op.has(2) && op[2].shape && scale.shape && product(*op[2].shape).differs_from(product(*scale.shape)))
    fail("its zero points, {}, do not fit its scales, {}", op[2].to_string(), scale.to_string());
  const int64_t block = op.node.attributes.integer("block_size", 0);
  if (block < 0) fail("block_size is {}", block);
  if (!x.shape || may_be_single(scale)) return;
  const int64_t axis = resolve_axis(op.node.attributes.integer("axis", 1), x.rank());
  Shape wanted{x.dim(axis)};
  if (block > 0) {
    wanted = *x.shape;
    wanted[axis] = Dim::floor_divide(x.dim(axis) + (block - 1), block);
  }
  if (!std::ranges::equal(wanted, *scale.shape,
                          [](const Dim& a, const Dim& b) { return !a.differs_from(b); }))
    fail("its scales, {}, do not fit axis {} of {}", scale.to_string(), axis, x.to_string());
}

DType output_dtype(const OpView& op, DType absent) {
  const int64_t code = op.node.attributes.integer("output_dtype", 0);
  if (code < 0 || code > static_cast<int>(kLastDType)) fail("element type {} is not known", code);
  return code == 0 ? absent : static_cast<DType>(code);
}

void quantize(const OpView& op, std::span<Facts> out) {
  require_signature(op, {0, 1}, 3);
  require_fitting_scales(op);
  out[0] = {{op.has(2) ? op[2].dtype : output_dtype(op, DType::UInt8), op[0].shape}};
}

void dequantize(const OpView& op, std::span<Facts> out) {
  require_signature(op, {0, 1}, 3);
  require_fitting_scales(op);
  out[0] = {{output_dtype(op, op[1].dtype), op[0].shape}};
}

void dynamic_quantize(const OpView& op, std::span<Facts> out) {
  const std::array<Type, 3> types{
      {{DType::UInt8, op[0].shape}, {DType::Float32, Shape{}}, {DType::UInt8, Shape{}}}};
  for (size_t index = 0; index < out.size(); ++index) out[index] = {types.at(index)};
}

/// The same, for a window whose data has its channels last if the attribute says so.
Facts window_like(std::string_view type, const OpView& op, Operands operands, DType dtype) {
  Facts data = *operands[0];
  const bool is_last = op.node.attributes.integer("channels_last", 0) != 0 && data.rank() > 2;
  if (is_last) std::rotate(data.shape->begin() + 1, data.shape->end() - 1, data.shape->end());
  operands[0] = &data;
  Facts result = result_like(type, op, std::move(operands), dtype);
  if (is_last && result.shape)
    std::rotate(result.shape->begin() + 1, result.shape->begin() + 2, result.shape->end());
  if (!data.shape) result.shape.reset();
  return result;
}

void integer_conv(const OpView& op, std::span<Facts> out) {
  out[0] = result_like("Conv", op, {&op[0], &op[1]}, DType::Int32);
  require_single(op, {2});
  if (op[1].rank() > 0) require_per_channel(op, {3}, op[1].dim(0));
}

/// A list in a grid has an element for each row of the data, or for each column of the weights.
void require_fitting_lists(const OpView& op, size_t factor, std::initializer_list<size_t> slots) {
  for (const size_t slot : slots) {
    if (op.has(slot) && op[slot].rank() == 1 && op[factor].rank() > 1)
      require_per_channel(op, {slot}, op[factor].dim(factor == 0 ? -2 : -1));
  }
}

void integer_matmul(const OpView& op, std::span<Facts> out) {
  out[0] = result_like("MatMul", op, {&op[0], &op[1]}, DType::Int32);
  require_fitting_lists(op, 0, {2});
  require_fitting_lists(op, 1, {3});
}

void linear_conv(const OpView& op, std::span<Facts> out) {
  require_signature(op, {0, 1, 2, 3, 4, 5, 6, 7}, 9);
  require_single(op, {1, 2, 6, 7});
  out[0] = window_like("Conv", op, {&op[0], &op[3], op.has(8) ? &op[8] : nullptr, &op[3]}, op[7].dtype);
  if (op[3].rank() > 0) require_per_channel(op, {4, 5}, op[3].dim(0));
}

void linear_matmul(const OpView& op, std::span<Facts> out) {
  out[0] = result_like("MatMul", op, {&op[0], &op[3]}, op[7].dtype);
  require_fitting_lists(op, 0, {1, 2});
  require_fitting_lists(op, 3, {4, 5});
}

void linear_gemm(const OpView& op, std::span<Facts> out) {
  require_signature(op, {0, 1, 2, 3, 4, 5}, 9);
  require_single(op, {1, 2, 7, 8});
  const DType dtype = !op.has(7) ? DType::Float32 : op.has(8) ? op[8].dtype : op[0].dtype;
  out[0] = result_like("Gemm", op, {&op[0], &op[3], op.has(6) ? &op[6] : nullptr}, dtype);
  require_per_channel(op, {4, 5}, out[0].dim(1));
}

void dynamic_matmul(const OpView& op, std::span<Facts> out) {
  require_signature(op, {0, 1, 2}, 5);
  out[0] = result_like("MatMul", op, {&op[0], &op[1]}, op[0].dtype);
  require_fitting_lists(op, 1, {2, 3});
}

void matmul_to_float(const OpView& op, std::span<Facts> out) {
  require_signature(op, {0, 1, 2, 3}, 7);
  out[0] = result_like("MatMul", op, {&op[0], &op[1]}, op[2].dtype);
  require_fitting_lists(op, 0, {4});
  require_fitting_lists(op, 1, {2, 3, 5});
}

void linear_binary(const OpView& op, std::span<Facts> out) {
  require_signature(op, {0, 1, 3, 4, 6}, 8);
  require_single(op, {1, 2, 4, 5, 6, 7});
  out[0] = result_like("Sum", op, {&op[0], &op[3]}, op[0].dtype);
}

void linear_where(const OpView& op, std::span<Facts> out) {
  require_signature(op, {0, 1, 2, 3, 4, 5, 6, 7, 8}, 9);
  require_single(op, {2, 3, 5, 6, 7, 8});
  out[0] = result_like("Sum", op, {&op[0], &op[1], &op[4]}, op[1].dtype);
}

void linear_unary(const OpView& op, std::span<Facts> out) {
  require_signature(op, {0, 1, 3}, 5);
  require_single(op, {1, 2, 3, 4});
  out[0] = {{op[0].dtype, op[0].shape}};
}

void linear_pool(const OpView& op, std::span<Facts> out) {
  linear_unary(op, out);
  out[0] = window_like(op.node.type.substr(std::string_view("QLinear").size()), op, {&op[0]}, op[0].dtype);
}

void linear_concat(const OpView& op, std::span<Facts> out) {
  if (op.input_count() < 5 || op.input_count() % 3 != 2 || out.size() != 1 ||
      !op.node.attributes.find("axis"))
    fail("it takes an axis, a grid, and then tensors with their grids, and gives one output");
  require_single(op, {0, 1});
  Operands pieces;
  for (size_t slot = 2; slot < op.input_count(); slot += 3) {
    require_signature(op, {0, 1, slot + 1, slot + 2}, SIZE_MAX);
    require_single(op, {slot + 1, slot + 2});
    pieces.push_back(&op[slot]);
  }
  out[0] = result_like("Concat", op, pieces, op[1].dtype);
}

/// As an LSTM, but its weights have a column for each gate, and their grids come last.
void dynamic_lstm(const OpView& op, std::span<Facts> out) {
  const int64_t hidden = op.node.attributes.integer("hidden_size", 0);
  if (op.input_count() != 12 || out.size() > 3 || hidden < 1 || hidden > INT32_MAX)
    fail("it takes 12 inputs and a hidden_size, and gives at most 3 outputs");
  const int64_t directions = op.node.attributes.string("direction", "") == "bidirectional" ? 2 : 1;
  const Shape x = op[0].shape.value_or(Shape(3, Dim::unknown()));
  if (x.size() != 3) fail("{} is not a batch of sequences", op[0].to_string());
  const Shape state{directions, x[1], hidden};
  require_shape(op, 1, "W", {directions, x[2], 4 * hidden});
  require_shape(op, 2, "R", {directions, hidden, 4 * hidden});
  for (const size_t slot : {8, 9, 10, 11}) {
    require_shape(op, slot, slot % 2 == 0 ? "scale" : "zero point",
                  op[slot].rank() == 1 ? Shape{directions} : Shape{directions, 4 * hidden});
  }
  for (Facts& result : out) result = {{op[0].dtype, state}};
  if (!out.empty()) out[0].shape->insert(out[0].shape->begin(), x[0]);
}

Dim dynamic_lstm_flops(const OpView& op, const Facts& output) {
  return op[0].rank() == 3 ? product(*output.shape) * (op[0].dim(2) + output.dim(-1)) * 8 : Dim::unknown();
}

Dim flops_as_matmul(const OpView& op, const Facts& output) { return info_of("MatMul").flops(op, output); }
Dim flops_as_gemm(const OpView& op, const Facts& output) { return info_of("Gemm").flops(op, output); }

template <size_t slot>
Dim conv_flops(const OpView& op, const Facts& output) {
  if (op[slot].rank() < 1) return Dim::unknown();
  return product(*output.shape) * product(std::span(*op[slot].shape).subspan(1)) * 2;
}

template <DType dtype>
void converted(const OpView& op, std::span<Facts> out) {
  out[0] = {{dtype, op[0].shape}};
}

void flip_sign(const OpView& op, std::span<Facts> out) {
  out[0] = {{op[0].dtype == DType::Int8 ? DType::UInt8 : DType::Int8, op[0].shape}};
}

DType codes_or_reals(const OpView& op) {
  return op.node.attributes.find("y_scale") ? DType::UInt8 : DType::Float32;
}

void quantized_product(const OpView& op, std::span<Facts> out) {
  using Slot = ProductSlot;
  Facts weights{{op[1].dtype, op[1].shape}};
  if (op.node.attributes.integer("transposed", 0) != 0 && weights.shape) std::ranges::reverse(*weights.shape);
  out[0] = result_like(op.node.is(kQuantizedConv) ? kChannelsLastConv : "MatMul", op, {&op[0], &weights},
                       op.has(Slot::kWeightScale) ? codes_or_reals(op) : DType::Int32);
  require_single(op, {Slot::kDataZero, Slot::kDataScale});
  if (out[0].rank() > 0)
    require_per_channel(op, {Slot::kWeightZero, Slot::kWeightScale, Slot::kIntegerBias, Slot::kBias},
                        out[0].dim(-1));
}

void quantized_pool(const OpView& op, std::span<Facts> out) {
  out[0] = result_like(kChannelsLastMaxPool, op, {&op[0]},
                       op.node.is(kQuantizedMaxPool) ? DType::UInt8 : codes_or_reals(op));
}

void quantized_mean(const OpView& op, std::span<Facts> out) {
  out[0] = {{DType::Float32, op[0].shape}};
  for (int axis = 1; axis < op[0].rank() - 1; ++axis) (*out[0].shape)[axis] = 1;
}

std::vector<OpInfo> contributed_ops() {
  std::vector<OpInfo> ops{
      {"QuantizeLinear", quantize},
      {"DequantizeLinear", dequantize},
      {.type = "QLinearConv", .infer = linear_conv, .flops = conv_flops<3>},
      {.type = "QGemm", .infer = linear_gemm, .flops = flops_as_gemm},
      {.type = "DynamicQuantizeMatMul", .infer = dynamic_matmul, .flops = flops_as_matmul},
      {.type = "MatMulIntegerToFloat", .infer = matmul_to_float, .flops = flops_as_matmul},
      {.type = "DynamicQuantizeLSTM", .infer = dynamic_lstm, .flops = dynamic_lstm_flops},
      {"QLinearAdd", linear_binary},
      {"QLinearMul", linear_binary},
      {"QLinearWhere", linear_where},
      {"QLinearSigmoid", linear_unary},
      {"QLinearLeakyRelu", linear_unary},
      {"QLinearSoftmax", linear_unary},
      {"QLinearAveragePool", linear_pool},
      {"QLinearGlobalAveragePool", linear_pool},
      {"QLinearConcat", linear_concat},
  };
  for (OpInfo& info : ops) info.domain = kMicrosoftDomain;
  return ops;
}

}  // namespace

std::vector<OpInfo> quantized_ops() {
  std::vector<OpInfo> ops{
      {"QuantizeLinear", quantize},
      {"DequantizeLinear", dequantize},
      {"DynamicQuantizeLinear", dynamic_quantize},
      {.type = "QLinearConv", .infer = linear_conv, .flops = conv_flops<3>},
      {.type = "ConvInteger", .infer = integer_conv, .flops = conv_flops<1>},
      {.type = "MatMulInteger", .infer = integer_matmul, .flops = flops_as_matmul},
      {.type = "QLinearMatMul", .infer = linear_matmul, .flops = flops_as_matmul},
      {kQuantize, converted<DType::UInt8>, Trait::Elementwise},
      {kDequantize, converted<DType::Float32>, Trait::Elementwise},
      {kFlipSign, flip_sign, Trait::Elementwise},
      {.type = kQuantizedMatMul, .infer = quantized_product, .flops = flops_as_matmul},
      {.type = kQuantizedConv, .infer = quantized_product, .flops = conv_flops<1>},
      {kQuantizedAdd, converted<DType::UInt8>},
      {kQuantizedMaxPool, quantized_pool},
      {kQuantizedAveragePool, quantized_pool},
      {kQuantizedMean, quantized_mean},
  };
  std::ranges::move(contributed_ops(), std::back_inserter(ops));
  return ops;
}

}  // namespace skewline
