#include "backends/ort/guards/contributed.h"

#include <cmath>

#include "backends/ort/guards/stand_ins.h"
#include "base/fail.h"
#include "ir/dtype.h"
#include "ops/operator_table.h"
#include "ops/schema.h"

namespace skewline::ort {
namespace {

/// The inputs of a MatMulNBits.
enum Slot : uint8_t { kWeights = 1, kScales, kZeroPoints, kGroups };

/// A table with a row for each output channel and `bits` for each block, whose rows start on whole bytes,
/// with each block made into `factor` of which `kept` remain.
Tensor with_split_blocks(const Tensor& table, int64_t rows, int64_t bits, int64_t factor, int64_t kept) {
  constexpr int64_t kByte = 8;
  const int64_t old_row = static_cast<int64_t>(table.byte_size()) / rows;
  const int64_t new_row = (kept * bits + kByte - 1) / kByte;
  Tensor result(table.dtype(), {rows, new_row * kByte / bit_width(table.dtype())});
  std::ranges::fill(result.mutable_bytes(), std::byte{0});
  const std::span<const std::byte> from = table.bytes();
  const std::span<std::byte> to = result.mutable_bytes();
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t bit = 0; bit < kept * bits; ++bit) {
      const int64_t source = bit / bits / factor * bits + bit % bits;
      to[row * new_row + bit / kByte] |=
          (from[row * old_row + source / kByte] >> source % kByte & std::byte{1}) << bit % kByte;
    }
  }
  return result;
}

/// The library has no kernel for blocks of more than 256 weights, and returns zeros or nonsense for them.
void split_large_blocks(Node& node) {
  constexpr int64_t kLargestBlock = 256;
  const int64_t block = node.attributes.integer("block_size", 0);
  if (block <= kLargestBlock) return;
  const int64_t rows = node.attributes.integer("N", 0);
  const int64_t depth = node.attributes.integer("K", 0);
  const int64_t bits = node.attributes.integer("bits", 4);
  const int64_t blocks = (depth - 1) / block + 1;
  const auto bits_in = [&](Slot slot) {
    return slot == kWeights                          ? block * bits
           : node.input(slot)->dtype == DType::UInt8 ? bits
                                                     : bit_width(node.input(slot)->dtype);
  };
  const auto fits = [&](Slot slot) {
    const Value* table = node.input(slot);
    return table && table->is_constant() && is_byte_sized(table->dtype) &&
           static_cast<double>(table->tensor.byte_size()) ==
               static_cast<double>(rows) *
                   std::ceil(static_cast<double>(blocks) * static_cast<double>(bits_in(slot)) / 8);
  };
  if (rows < 1 || depth < 1 || bits < 1 || bits > 8 || block > INT32_MAX || block % kLargestBlock != 0 ||
      node.input(kGroups) || !fits(kWeights) || !fits(kScales) ||
      (node.input(kZeroPoints) && !fits(kZeroPoints))) {
    fail<ModelError>(
        "{} has blocks of {}, which need constant weights of the sizes that it states, and no g_idx",
        node.describe(), block);
  }
  const int64_t kept = (depth - 1) / kLargestBlock + 1;
  for (const Slot slot : {kScales, kZeroPoints}) {
    if (!node.input(slot)) continue;
    const Tensor table =
        with_split_blocks(node.input(slot)->tensor, rows, bits_in(slot), block / kLargestBlock, kept);
    node.set_input(slot, node.graph().add_constant(table));
  }
  const int64_t block_bytes = kLargestBlock * bits / 8;
  const std::span<const std::byte> codes = node.input(kWeights)->tensor.bytes();
  Tensor weights(DType::UInt8, {rows, kept, block_bytes});
  for (int64_t row = 0; row < rows; ++row)
    std::copy_n(&codes[row * (codes.size() / rows)], kept * block_bytes,
                &weights.mutable_bytes()[row * kept * block_bytes]);
  node.set_input(kWeights, node.graph().add_constant(weights));
  node.attributes.set("block_size", kLargestBlock);
}

/// With groups, the library reads packed zero points from the wrong places, and those of the scales' type
/// right.
void unpack_zero_points(Node& node, int opset) {
  const Value* packed = node.input(kZeroPoints);
  const Value* scales = node.input(kScales);
  if (!node.input(kGroups) || !packed || packed->dtype != DType::UInt8 ||
      node.attributes.integer("bits", 4) != 4)
    return;
  const int64_t rows = node.attributes.integer("N", 0);
  const int64_t blocks = rows > 0 && scales && scales->is_constant() ? scales->tensor.size() / rows : 0;
  if (blocks == 0 || !packed->is_constant() || packed->tensor.size() != rows * ((blocks + 1) / 2))
    fail<ModelError>("{} has g_idx, which needs constant scales and zero points of the sizes that it states",
                     node.describe());
  std::vector<float> zeros;
  for (int64_t row = 0; row < rows; ++row) {
    const std::span<const std::byte> pairs = packed->tensor.bytes().subspan(row * ((blocks + 1) / 2));
    for (int64_t block = 0; block < blocks; ++block)
      zeros.push_back(std::to_integer<uint8_t>(pairs[block / 2] >> block % 2 * 4 & std::byte{0xf}));
  }
  const Operator cast{
      .type = "Cast", .version = opset, .attributes = {{"to", static_cast<int64_t>(scales->dtype)}}};
  node.set_input(
      kZeroPoints,
      add_beside(node, cast, {node.graph().add_constant(Tensor::of({rows, blocks}, zeros))}).output());
}

/// The library's variance cancels on data far from 0. As a standard norm, the node runs on our kernel.
void spell_out_layer_norm(Node& node, int opset) {
  const bool skips = node.type == "SkipLayerNormalization";
  const size_t first_parameter = skips ? 2 : 1;
  Value* scale = node.input(first_parameter);
  const auto is_statistic = [&](size_t index) {
    return index < node.output_count() && node.output(index)->is_used();
  };
  if (!node.input(0) || !node.input(1) || !scale || !is_float(scale->dtype) || node.output_count() == 0 ||
      is_statistic(1) || is_statistic(2))
    return;
  // What comes from another such operator has no inferred type, but all operands have the same.
  for (Value* operand : node.operands()) {
    if (!operand->is_known()) operand->dtype = scale->dtype;
    if (operand->dtype != scale->dtype) return;
  }
  Value* sum = node.input(0);
  for (Value* term : {node.input(1), node.input(4)}) {
    if (skips && term) sum = add_beside(node, {.type = "Add", .version = opset}, {sum, term}).output();
  }
  const Attributes attributes{{"axis", node.attributes.integer("axis", -1)},
                              {"epsilon", node.attributes.real("epsilon", skips ? 1e-12F : 1e-5F)}};
  Node& norm =
      add_beside(node, {.type = "LayerNormalization", .version = newest_opset(), .attributes = attributes},
                 {sum, scale, node.input(first_parameter + 1)});
  node.output()->replace_uses_with(norm.output());
  if (node.output_count() > 3) node.output(3)->replace_uses_with(sum);
  node.graph().erase(node);
}

/// Its kernel wraps around where one class takes all the weight.
void spell_out_quantized_softmax(Node& node, int opset) {
  constexpr int kFirstWithQuantizers = 10;
  if (opset < kFirstWithQuantizers || !node.input(0) || !node.input(1) || !node.input(3) || !node.input(4) ||
      node.output_count() != 1)
    return;
  Value* real = add_beside(node, {.type = "DequantizeLinear", .version = opset},
                           {node.input(0), node.input(1), node.input(2)})
                    .output();
  real->dtype = DType::Float32;
  const Operator softmax{.type = "Softmax",
                         .version = static_cast<int>(node.attributes.integer("opset", opset)),
                         .attributes = {{"axis", node.attributes.integer("axis", -1)}}};
  // The library would read the Softmax by the part's opset.
  constexpr int kFirstWithOneAxis = 13;
  if ((softmax.version < kFirstWithOneAxis) != (opset < kFirstWithOneAxis) &&
      softmax.attributes.integer("axis", -1) != -1)
    fail<ModelError>("{} is of another opset than its model", node.describe());
  Value* weights = add_beside(node, softmax, {real}).output();
  node.output()->replace_uses_with(
      add_beside(node, {.type = "QuantizeLinear", .version = opset}, {weights, node.input(3), node.input(4)})
          .output());
  node.graph().erase(node);
}

/// Our kernels can only take the nodes after such an operator if the type of its result is known.
void pass_on_type(const Node& node) {
  const bool keeps_type = node.type == "DynamicQuantizeLSTM" || node.type == "DynamicQuantizeMatMul";
  if (keeps_type && node.input(0) && node.output_count() > 0 && !node.output()->is_known())
    node.output()->dtype = node.input(0)->dtype;
}

}  // namespace

void repair_contributed(Node& node, int opset) {
  // The library put two norms into ONNX's own domain.
  const bool is_early_norm =
      node.domain.empty() && node.type.ends_with("LayerNormalization") && !defined_since(node);
  if ((node.domain != kMicrosoftDomain && !is_early_norm) || opset < kOldestOpset) return;
  pass_on_type(node);
  if (node.type == "MatMulNBits") {
    split_large_blocks(node);
    unpack_zero_points(node, opset);
  } else if (node.type == "QLinearSoftmax") {
    spell_out_quantized_softmax(node, opset);
  } else if (node.type == "SkipLayerNormalization" || node.type == "LayerNormalization") {
    spell_out_layer_norm(node, opset);
  }
}

}  // namespace skewline::ort
