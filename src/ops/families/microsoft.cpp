// The activations, norms and products that ONNX Runtime's exporters and optimizers write.
#include "ops/axes.h"
#include "ops/families/arity.h"
#include "ops/operator_table.h"

namespace skewline {
namespace {

/// The size of the last axis.
Dim width_of(const Facts& data) {
  if (data.rank() == 0) fail("it cannot take the scalar {}", data.to_string());
  return data.shape ? data.dim(-1) : Dim::unknown();
}

Type with_width(Type type, const Dim& width) {
  if (type.shape) type.shape->back() = width;
  return type;
}

Dim divided_up(const Dim& count, int64_t divisor) { return Dim::floor_divide(count - 1, divisor) + 1; }

void unary(const OpView& op, std::span<Facts> out) {
  if (op.input_count() != 1 || out.size() != 1) fail("it takes one input and gives one output");
  out[0] = {{op[0].dtype, op[0].shape}};
}

template <size_t required, size_t inputs>
void like_first_operand(const OpView& op, std::span<Facts> out) {
  require_inputs(op, required, inputs);
  give_results({op[0]}, out);
}

template <size_t required, size_t inputs>
void with_bias(const OpView& op, std::span<Facts> out) {
  like_first_operand<required, inputs>(op, out);
  if (op.has(1)) require_shape(op, 1, "bias", {width_of(op[0])});
}

void split_gelu(const OpView& op, std::span<Facts> out) {
  with_bias<2, 2>(op, out);
  out[0] = {with_width(op[0], Dim::floor_divide(width_of(op[0]), 2))};
}

/// The type of a mean or a deviation over the axes from `first` on.
Type statistic_of(const Facts& data, int64_t first) {
  Type statistic{DType::Float32, data.shape};
  if (data.shape)
    std::fill(statistic.shape->begin() + resolve_axis(first, data.rank()), statistic.shape->end(), 1);
  return statistic;
}

void simplified_norm(const OpView& op, std::span<Facts> out) {
  require_inputs(op, 2, 2);
  Type deviation = statistic_of(op[0], op.node.attributes.integer("axis", -1));
  if (op.node.attributes.integer("stash_type", 1) != 1) deviation = {};
  give_results({{op[1].dtype, op[0].shape}, deviation}, out);
}

template <size_t inputs>
void skip_norm(const OpView& op, std::span<Facts> out) {
  require_inputs(op, 3, inputs);
  const Facts& data = op[0];
  for (size_t slot = 2; slot < inputs; ++slot)
    require_shape(op, slot, slot == 2 ? "scale" : "bias", {width_of(data)});
  if (width_of(op[1]).differs_from(width_of(data)) ||
      (op[1].sizes() && data.sizes() && !broadcasts_into(op[1], data)))
    fail("{} cannot be added to {}", op[1].to_string(), data.to_string());
  const Type result{op[2].dtype, data.shape};
  give_results({result, statistic_of(data, -1), statistic_of(data, -1), result}, out);
}

void skip_group_norm(const OpView& op, std::span<Facts> out) {
  require_inputs(op, 4, 5);
  give_results({op[0], op[0]}, out);
}

void embed_and_norm(const OpView& op, std::span<Facts> out) {
  require_inputs(op, 1, 9);
  require_shape(op, 0, "ids", {Dim::unknown(), Dim::unknown()});
  const Shape ids = op[0].shape.value_or(Shape(2, Dim::unknown()));
  const Type result{op[2].dtype, Shape{ids[0], ids[1], width_of(op[2])}};
  give_results({result, {DType::Int32, Shape{ids[0]}}, result}, out);
}

void distances(const OpView& op, std::span<Facts> out) {
  require_inputs(op, 2, 2);
  const auto rows = [&](size_t slot) { return op[slot].rank() == 2 ? op[slot].dim(0) : Dim::unknown(); };
  give_results({{op[0].dtype, Shape{rows(0), rows(1)}}}, out);
}

/// For a product whose first operand ends with the axis that is summed over.
Dim product_flops(const OpView& op, const Facts& output) {
  return product(*output.shape) * width_of(op[0]) * 2;
}

const OpInfo& standard(const char* type) { return *find_op({.type = type}); }

/// An operand of a FusedMatMul, as a MatMul would take it.
Facts turned(const OpView& op, size_t slot) {
  Facts operand{{op[slot].dtype, op[slot].shape}};
  if (operand.rank() < 2) return operand;
  Shape& shape = *operand.shape;
  if (op.node.attributes.integer(slot == 0 ? "transBatchA" : "transBatchB", 0) != 0)
    std::rotate(shape.begin(), shape.begin() + 1, shape.end() - 1);
  if (op.node.attributes.integer(slot == 0 ? "transA" : "transB", 0) != 0)
    std::swap(shape.back(), shape.end()[-2]);
  return operand;
}

template <size_t inputs>
void fused_matmul(const OpView& op, std::span<Facts> out) {
  like_first_operand<2, inputs>(op, out);
  out[0] = {};
  const Facts left = turned(op, 0);
  const Facts right = turned(op, 1);
  standard("MatMul").infer(OpView(op.node, {&left, &right}), out);
}

Dim fused_matmul_flops(const OpView& op, const Facts& output) {
  return product(*output.shape) * width_of(turned(op, 0)) * 2;
}

void fused_gemm(const OpView& op, std::span<Facts> out) {
  like_first_operand<2, 3>(op, out);
  standard("Gemm").infer(op, out);
}

Dim fused_gemm_flops(const OpView& op, const Facts& output) { return standard("Gemm").flops(op, output); }

void fused_conv(const OpView& op, std::span<Facts> out) {
  like_first_operand<2, 4>(op, out);
  out[0] = {};
  standard("Conv").infer(op, out);
}

Dim fused_conv_flops(const OpView& op, const Facts& output) { return standard("Conv").flops(op, output); }

int64_t bits_of(const OpView& op, const char* attribute) {
  const int64_t bits = op.node.attributes.integer(attribute, 4);
  if (bits < 1 || bits > 8) fail("its {} must be between 1 and 8, not {}", attribute, bits);
  return bits;
}

Type product_with_weights(const Facts& data, int64_t depth, int64_t width) {
  if (width_of(data).differs_from(depth))
    fail("{} cannot be multiplied by weights of {} x {}", data.to_string(), depth, width);
  return with_width(data, width);
}

/// Older exporters flatten the weights and their tables, so only the numbers of elements are fixed.
void blocked_matmul(const OpView& op, std::span<Facts> out) {
  require_inputs(op, 3, 6);
  const int64_t depth = required_size(op, "K");
  const int64_t width = required_size(op, "N");
  const int64_t block = required_size(op, "block_size");
  const int64_t bits = bits_of(op, "bits");
  give_results({product_with_weights(op[0], depth, width)}, out);
  require_elements(op, 5, "bias", width);
  // Weights that a provider has packed are in a layout of its own.
  if (op.node.attributes.integer("weight_prepacked", 0) != 0 || op[1].dtype != DType::UInt8) return;
  const Dim blocks = divided_up(depth, block);
  require_elements(op, 1, "weights", blocks * width * divided_up(block * bits, 8));
  require_elements(op, 2, "scales", blocks * width);
  if (op.has(3) && op[3].is_tensor())
    require_elements(op, 3, "zero points",
                     (op[3].dtype == DType::UInt8 ? divided_up(blocks * bits, 8) : blocks) * width);
  if (op.has(4) && op[4].shape && product(*op[4].shape).differs_from(blocks * block))
    require_elements(op, 4, "g_idx", depth);
}

void bnb4_matmul(const OpView& op, std::span<Facts> out) {
  require_inputs(op, 3, 3);
  const bool is_turned = op.node.attributes.integer("transB", 1) != 0;
  give_results({product_with_weights(op[0], required_size(op, is_turned ? "K" : "N"),
                                     required_size(op, is_turned ? "N" : "K"))},
               out);
}

/// The shape of a quantized table once it is unpacked. Only bytes hold several elements each.
Shape unpacked_table(const OpView& op) {
  const Facts& data = op[0];
  const int64_t axis = resolve_axis(op.node.attributes.integer("quantize_axis", 1), data.rank());
  const int64_t per_byte = data.dtype == DType::UInt8 ? 8 / bits_of(op, "bits") : 1;
  Shape shape = *data.shape;
  shape[axis] = shape[axis] * per_byte;
  if (data.dtype != DType::UInt8 && data.dtype != DType::UInt4 && data.dtype != DType::Int4) return shape;
  const int64_t block = op.node.attributes.integer("block_size", 128);
  if (block < 1) fail("its block_size cannot be {}", block);
  Shape blocks = shape;
  blocks[axis] = divided_up(shape[axis], block);
  require_shape(op, 2, "scales", blocks);
  blocks[axis] = divided_up(blocks[axis], per_byte);
  require_shape(op, 3, "zero points", blocks);
  return shape;
}

void blocked_gather(const OpView& op, std::span<Facts> out) {
  require_inputs(op, 3, 4);
  give_results({{op[2].dtype}}, out);
  if (!op[0].shape || !op[0].is_tensor()) return;
  Shape shape = unpacked_table(op);
  if (!op[1].shape) return;
  const int64_t axis = resolve_axis(op.node.attributes.integer("gather_axis", 0), op[0].rank());
  shape.insert(shape.erase(shape.begin() + axis), op[1].shape->begin(), op[1].shape->end());
  out[0].shape = std::move(shape);
}

/// New releases add inputs, none of which has changed the shape.
void experts(const OpView& op, std::span<Facts> out) { like_first_operand<3, SIZE_MAX>(op, out); }

/// Each token passes `k` experts. Their weights are at every `step`-th input, with the experts on axis 0.
template <size_t step>
Dim expert_flops(const OpView& op, const Facts& output) {
  if (output.rank() < 1) return Dim::unknown();
  const int64_t bits = std::clamp<int64_t>(op.node.attributes.integer("expert_weight_bits", 4), 1, 8);
  Dim weights = 0;
  for (const size_t slot : {size_t{2}, 2 + step, 2 + 2 * step}) {
    if (!op.has(slot)) continue;
    if (op[slot].rank() < 1) return Dim::unknown();
    weights = weights + product(std::span(*op[slot].shape).subspan(1)) *
                            (op[slot].dtype == DType::UInt8 ? 8 / bits : 1);
  }
  return product(std::span(*output.shape).first(output.rank() - 1)) * op.node.attributes.integer("k", 1) *
         weights * 2;
}

}  // namespace

std::vector<OpInfo> microsoft_ops() {
  std::vector<OpInfo> ops = {
      {"QuickGelu", unary, Trait::Elementwise},
      {"Gelu", unary, Trait::Elementwise},
      {"FastGelu", with_bias<1, 2>},
      {"BiasGelu", with_bias<2, 2>},
      {"BiasAdd", with_bias<3, 3>},
      {"BiasSplitGelu", split_gelu},
      {"BiasSoftmax", like_first_operand<2, 2>},
      {"Inverse", unary},
      {"GroupNorm", like_first_operand<3, 3>},
      {"SkipGroupNorm", skip_group_norm},
      {"SkipLayerNormalization", skip_norm<5>},
      {"SkipSimplifiedLayerNormalization", skip_norm<4>},
      {"EmbedLayerNormalization", embed_and_norm},
      {"GatherBlockQuantized", blocked_gather},
      {.type = "CDist", .infer = distances, .flops = product_flops},
      {.type = "FusedMatMul", .infer = fused_matmul<2>, .flops = fused_matmul_flops},
      {.type = "GemmFastGelu", .infer = fused_matmul<3>, .flops = fused_matmul_flops},
      {.type = "FusedGemm", .infer = fused_gemm, .flops = fused_gemm_flops},
      {.type = "FusedConv", .infer = fused_conv, .flops = fused_conv_flops},
      {.type = "MatMulNBits", .infer = blocked_matmul, .flops = product_flops},
      {.type = "MatMulBnb4", .infer = bnb4_matmul, .flops = product_flops},
      {.type = "MoE", .infer = experts, .flops = expert_flops<2>},
      {.type = "QMoE", .infer = experts, .flops = expert_flops<3>},
  };
  for (OpInfo& info : ops) info.domain = kMicrosoftDomain;
  // It stands in ONNX's own domain, though no opset has it.
  ops.push_back({"SimplifiedLayerNormalization", simplified_norm});
  return ops;
}

}  // namespace skewline
