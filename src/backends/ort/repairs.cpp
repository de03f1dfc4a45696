#include "backends/ort/repairs.h"

#include <cmath>

#include "base/fail.h"
#include "ir/dtype.h"
#include "ir/elements.h"
#include "ops/infer.h"
#include "ops/operator_table.h"
#include "ops/schema.h"
#include "ops/windows.h"

namespace skewline::ort {
namespace {

/// Adds a standard node that stands in for some of the work of `model`.
Node& add_beside(const Node& model, Operator op, const std::vector<Value*>& inputs, size_t output_count = 1) {
  Node& added = model.graph().add_node(std::move(op), inputs, output_count);
  added.placement = model.placement;
  added.position = model.position;
  update_facts(added);
  return added;
}

/// The library refuses SAME with dilations, shifts its windows where a stride is longer than they are, and
/// gives a ConvTranspose another size than it should.
void make_pads_explicit(Node& node) {
  if (!node.attributes.string("auto_pad", "NOTSET").starts_with("SAME")) return;
  const std::vector<WindowAxis> axes = window_axes(OpView(node));
  const auto is_fixed = [](const WindowAxis& axis) {
    return axis.pad_before.is_constant() && axis.pad_after.is_constant();
  };
  if (axes.empty() || !std::ranges::all_of(axes, is_fixed)) return;
  Ints pads;
  Ints added;
  for (const WindowAxis& axis : axes) pads.push_back(axis.pad_before.value());
  for (const WindowAxis& axis : axes) {
    pads.push_back(std::max<int64_t>(axis.pad_after.value(), 0));
    added.push_back(pads.back() - axis.pad_after.value());
  }
  for (const char* name : {"auto_pad", "output_shape", "ceil_mode"}) node.attributes.erase(name);
  node.attributes.set("pads", pads);
  if (node.is("ConvTranspose")) node.attributes.set("output_padding", added);
}

/// Its kernel for float16 truncates where it should round.
void quantize_in_float32(Node& node) {
  for (const size_t slot : {0, 1}) {
    if (node.input(slot)->dtype != DType::Float16) continue;
    const Operator cast{.type = "Cast",
                        .version = node.version,
                        .attributes = {{"to", static_cast<int64_t>(DType::Float32)}}};
    node.set_input(slot, add_beside(node, cast, {node.input(slot)}).output());
  }
}

/// The library gives a scalar one coordinate, where it has none.
void drop_coordinate_of_scalar(Node& node) {
  if (node.input(0)->rank() != 0) return;
  Value* found = add_beside(node, node, node.inputs()).output();
  found->shape.reset();
  Value* none = node.graph().add_constant(int64_list({}));
  node.output()->replace_uses_with(
      add_beside(node, {.type = "Gather", .version = node.version}, {found, none}).output());
  node.graph().erase(node);
}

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
  enum Slot : uint8_t { kWeights = 1, kScales, kZeroPoints, kGroups };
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

void repair(Node& node, int opset) {
  const auto is_contributed = [&](std::string_view type) {
    return node.domain == kMicrosoftDomain && node.type == type;
  };
  // The library defined LayerNormalization before ONNX did.
  const bool is_early_norm = node.domain.empty() && node.type == "LayerNormalization" && !defined_since(node);
  if (node.is("QuantizeLinear"))
    quantize_in_float32(node);
  else if (node.is("NonZero"))
    drop_coordinate_of_scalar(node);
  else if (is_contributed("MatMulNBits"))
    split_large_blocks(node);
  else if (is_contributed("QLinearSoftmax"))
    spell_out_quantized_softmax(node, opset);
  else if ((is_contributed("SkipLayerNormalization") || is_early_norm) && opset >= kOldestOpset)
    spell_out_layer_norm(node, opset);
  else if (node.is("Conv") || node.is("ConvTranspose") || node.is("ConvInteger") || node.is("QLinearConv") ||
           node.is("MaxPool") || node.is("AveragePool"))
    make_pads_explicit(node);
}

}  // namespace

void repair_nodes(Module& part) {
  part.graph->for_each_graph([&](Graph& graph) {
    for (Node* node : graph.nodes()) repair(*node, part.opset());
    graph.sort();
    graph.drop_unused_constants();
  });
}

}  // namespace skewline::ort
