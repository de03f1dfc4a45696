#include "backends/cpu/kernels/kernel.h"
#include "backends/cpu/lower/lowering.h"
#include "backends/cpu/quantized/product_builder.h"
#include "backends/cpu/quantized/quantized_rules.h"
#include "backends/cpu/quantized/quantizers.h"
#include "ops/axes.h"
#include "ops/operator_table.h"

namespace skewline::cpu {
namespace {

/// The codes at `slot`, which their scale and zero point follow.
Factor factor_at(const Node& node, size_t slot) {
  return {node.input(slot), node.input(slot + 1), node.input(slot + 2)};
}

bool is_absent_or(const Value* value, DType dtype) { return !value || value->dtype == dtype; }

bool has_result_grid(const Node& node, size_t slot) {
  return is_float32(node.input(slot)) && is_single(node.input(slot)) && is_8_bits(node.output()) &&
         is_absent_or(node.input(slot + 1), node.output()->dtype);
}

/// Onto the root's result grid, whose scale is at `slot`.
Value* quantized(Value* reals, size_t slot, Builder& b) {
  const Node& root = b.root();
  Value* zero = root.input(slot + 1);
  return b.op("QuantizeLinear", {reals, root.input(slot), zero ? zero : b.scalar(root.output()->dtype, 0)});
}

Value* dequantized(size_t slot, Builder& b) {
  const Factor factor = factor_at(b.root(), slot);
  return b.op("DequantizeLinear", {factor.codes, factor.scale, factor.zero});
}

Factor integer_factor(const Node& node, size_t side) {
  return {node.input(side), nullptr, node.input(side + 2)};
}

bool is_integer_product(const Node& node) {
  return (node.is("ConvInteger") ? can_convolve : can_multiply)(integer_factor(node, 0),
                                                                integer_factor(node, 1));
}

Replacement integer_product(Node& node, Builder& b) {
  return node.is("ConvInteger")
             ? convolve(integer_factor(node, 0), integer_factor(node, 1), nullptr, nullptr, b)
             : multiply(integer_factor(node, 0), integer_factor(node, 1), nullptr, false, b);
}

bool is_linear_product(const Node& node) {
  return (node.type == "QLinearConv" ? can_convolve : can_multiply)(factor_at(node, 0), factor_at(node, 3)) &&
         has_result_grid(node, 6) && is_absent_or(node.input(8), DType::Int32);
}

Replacement linear_product(Node& node, Builder& b) {
  const Factor data = factor_at(node, 0);
  const Factor weights = factor_at(node, 3);
  return quantized(node.type == "QLinearConv" ? convolve(data, weights, node.input(8), nullptr, b)
                                              : multiply(data, weights, nullptr, false, b),
                   6, b);
}

bool is_linear_gemm(const Node& node) {
  return can_multiply(factor_at(node, 0), factor_at(node, 3)) && is_absent_or(node.input(6), DType::Int32) &&
         (!node.input(7) || has_result_grid(node, 7)) && node.input(3)->rank() == 2;
}

Replacement linear_gemm(Node& node, Builder& b) {
  Factor data = factor_at(node, 0);
  if (node.attributes.integer("transA", 0) != 0) data.codes = b.transpose(data.codes, {1, 0});
  if (const float alpha = node.attributes.real("alpha", 1); alpha != 1)
    data.scale = b.op("Mul", {data.scale, b.scalar(DType::Float32, alpha)});
  Value* reals =
      multiply(data, factor_at(node, 3), node.input(6), node.attributes.integer("transB", 0) != 0, b);
  return node.input(7) ? quantized(reals, 7, b) : reals;
}

Value* with_bias(Value* reals, Value* bias, Builder& b) { return bias ? b.op("Add", {reals, bias}) : reals; }

bool is_dynamic_matmul(const Node& node) {
  return is_float32(node.input(0)) && can_multiply(factor_at(node, 1), factor_at(node, 1)) &&
         is_absent_or(node.input(4), DType::Float32);
}

Replacement dynamic_matmul(Node& node, Builder& b) {
  const Node& data = b.node({.type = "DynamicQuantizeLinear", .version = b.opset()}, {node.input(0)}, 3);
  Value* reals =
      multiply({data.output(0), data.output(1), data.output(2)}, factor_at(node, 1), nullptr, false, b);
  return with_bias(reals, node.input(4), b);
}

Factor scaled_factor(const Node& node, size_t side) {
  return {node.input(side), node.input(side + 2), node.input(side + 4)};
}

bool is_matmul_to_float(const Node& node) {
  return can_multiply(scaled_factor(node, 0), scaled_factor(node, 1)) &&
         is_absent_or(node.input(6), DType::Float32);
}

Replacement matmul_to_float(Node& node, Builder& b) {
  Factor data = scaled_factor(node, 0);
  Factor weights = scaled_factor(node, 1);
  // The two scales may come in either order, so a list goes by column even in the data's place.
  if (data.scale->rank() == 1 && !is_single(data.scale)) {
    weights.scale = b.op("Mul", {data.scale, weights.scale});
    data.scale = b.scalar(DType::Float32, 1);
  }
  return with_bias(multiply(data, weights, nullptr, false, b), node.input(6), b);
}

enum AttentionInput : uint8_t {
  kCodes,
  kProjection,
  kShift,
  kCodeScale,
  kProjectionScale,
  kKeyMask,
  kCodeZero,
  kProjectionZero,
  kCache
};

Factor attention_factor(const Node& node, size_t side) {
  return {node.input(kCodes + side), node.input(kCodeScale + side), node.input(kCodeZero + side)};
}

bool is_quantized_attention(const Node& node) {
  const Value* mask = node.input(kKeyMask);
  const Value* past = node.input(kCache);
  return can_multiply(attention_factor(node, 0), attention_factor(node, 1)) &&
         node.input(kCodes)->rank() == 3 && node.input(kProjection)->sizes() && node.input(kShift) &&
         is_float32(node.input(kShift)) && is_single(node.input(kCodeScale)) &&
         (!past || (is_float32(past) && past->shape)) &&
         (!mask || (mask->dtype == DType::Int32 && mask->rank() >= 1 && mask->rank() <= 3)) &&
         !node.attributes.find("qkv_hidden_sizes") && node.attributes.integer("do_rotary", 0) == 0 &&
         node.attributes.integer("past_present_share_buffer", 0) == 0;
}

/// Only its projection is quantized.
Replacement quantized_attention(Node& node, Builder& b) {
  Value* all = with_bias(multiply(attention_factor(node, 0), attention_factor(node, 1), nullptr, false, b),
                         node.input(kShift), b);
  std::vector<Value*> inputs =
      b.split(all, 2, Ints(3, node.input(kProjection)->dim(1).value() / 3)).outputs();
  const auto past = [&](int half) {
    return node.input(kCache) ? b.op("Gather", {node.input(kCache), b.scalar(DType::Int64, half)}) : nullptr;
  };
  inputs.insert(inputs.end(), {nullptr, node.input(kKeyMask), nullptr, past(0), past(1)});
  Operator attention = node;
  attention.type = "MultiHeadAttention";
  const Node& heads = b.node(std::move(attention), inputs, 3);
  if (!node.uses_extra_outputs()) return heads.output();
  return std::vector{heads.output(),
                     b.op("Concat", {b.unsqueeze(heads.output(1), {0}), b.unsqueeze(heads.output(2), {0})},
                          {{"axis", int64_t{0}}})};
}

/// Where the codes of a QLinear operator's operands are, and where its result's scale is.
struct LinearSlots {
  explicit LinearSlots(const Node& node) {
    const bool is_concat = node.type == "QLinearConcat";
    const bool is_binary =
        node.type == "QLinearAdd" || node.type == "QLinearMul" || node.type == "QLinearWhere";
    const size_t first = is_concat ? 2 : node.type == "QLinearWhere" ? 1 : 0;
    const size_t end = is_concat ? node.inputs().size() : first + (is_binary ? 6 : 3);
    for (size_t slot = first; slot < end; slot += 3) operands.push_back(slot);
    result = is_concat ? 0 : end;
  }

  std::vector<size_t> operands;
  size_t result;
};

bool is_linear_operator(const Node& node) {
  const LinearSlots slots(node);
  const auto has_grid = [&](size_t slot) {
    const Factor factor = factor_at(node, slot);
    return can_multiply(factor, factor) && is_single(factor.scale);
  };
  if (!std::ranges::all_of(slots.operands, has_grid) || !has_result_grid(node, slots.result)) return false;
  if (node.type == "QLinearWhere") return node.input(0)->dtype == DType::Bool;
  if (node.type == "QLinearSoftmax") return node.input(0)->shape.has_value();
  return !node.type.ends_with("Pool") || (node.input(0)->rank() > 2 && node.input(0)->rank() <= 5);
}

/// Each is the operator of its name on real numbers.
Replacement linear_operator(Node& node, Builder& b) {
  const LinearSlots slots(node);
  std::vector<Value*> operands;
  if (node.type == "QLinearWhere") operands.push_back(node.input(0));
  for (const size_t slot : slots.operands) operands.push_back(dequantized(slot, b));
  Operator plain{.type = node.type.substr(std::string_view("QLinear").size()),
                 .version = static_cast<int>(node.attributes.integer("opset", b.opset())),
                 .attributes = node.attributes};
  plain.attributes.erase("opset");
  plain.attributes.erase("channels_last");
  if (plain.type == "Softmax") plain.attributes.set("axis", node.attributes.integer("axis", -1));
  if (!plain.type.ends_with("Pool") || node.attributes.integer("channels_last", 0) == 0)
    return quantized(b.node(std::move(plain), operands).output(), slots.result, b);
  const Ints order = channels_last_order(operands[0]->rank());
  Value* pooled = b.node(std::move(plain), {b.transpose(operands[0], inverse_permutation(order))}).output();
  return quantized(b.transpose(pooled, order), slots.result, b);
}

Replacement standard_quantizer(Node& node, Builder& b) {
  return b.op(node.type, node.inputs(), node.attributes);
}

}  // namespace

std::vector<Lowering> quantized_lowerings() {
  return {
      {"integer-product", {"MatMulInteger", "ConvInteger"}, is_integer_product, integer_product},
      {"linear-product", {"QLinearMatMul", "QLinearConv"}, is_linear_product, linear_product},
      {"linear-conv", {"QLinearConv"}, is_linear_product, linear_product, kMicrosoftDomain},
      {"linear-gemm", {"QGemm"}, is_linear_gemm, linear_gemm, kMicrosoftDomain},
      {"dynamic-matmul", {"DynamicQuantizeMatMul"}, is_dynamic_matmul, dynamic_matmul, kMicrosoftDomain},
      {"matmul-to-float", {"MatMulIntegerToFloat"}, is_matmul_to_float, matmul_to_float, kMicrosoftDomain},
      {"quantized-attention", {"QAttention"}, is_quantized_attention, quantized_attention, kMicrosoftDomain},
      {"linear-operator",
       {"QLinearAdd", "QLinearMul", "QLinearWhere", "QLinearSigmoid", "QLinearLeakyRelu", "QLinearSoftmax",
        "QLinearAveragePool", "QLinearGlobalAveragePool", "QLinearConcat"},
       is_linear_operator,
       linear_operator,
       kMicrosoftDomain},
      {"standard-quantizer",
       {"QuantizeLinear", "DequantizeLinear"},
       is_plain_quantizer,
       standard_quantizer,
       kMicrosoftDomain},
  };
}

}  // namespace skewline::cpu
