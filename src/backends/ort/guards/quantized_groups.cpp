#include "backends/ort/guards/quantized_groups.h"

#include <cmath>

#include "backends/cpu/elementwise/element_ops.h"
#include "backends/ort/guards/agreement.h"
#include "ir/dtype.h"
#include "ir/elements.h"

namespace skewline::ort {
namespace {

/// The constant parameters of a QuantizeLinear or a DequantizeLinear, whose scales are positive float32.
struct Grid {
  DType dtype;
  std::vector<double> scales;
  /// One for all scales.
  double zero;
  /// From 0. Only for several scales.
  int64_t axis;

  bool is_of_bytes() const { return dtype == DType::Int8 || dtype == DType::UInt8; }
  double scale(size_t channel) const { return scales[channel % scales.size()]; }
};

std::optional<Grid> grid_of(const Node* quantizer) {
  if (!quantizer || quantizer->attributes.integer("block_size", 0) != 0) return std::nullopt;
  const Value* scale = quantizer->input(1);
  const Value* zero = quantizer->input(2);
  if (!scale->is_constant() || scale->dtype != DType::Float32 || (zero && !zero->is_constant()))
    return std::nullopt;
  const std::vector<double> scales = numbers_of(scale->tensor).value();
  const auto zeros = zero ? numbers_of(zero->tensor) : std::vector<double>{0};
  if (scales.empty() || !zeros || zeros->empty() || std::ranges::min(*zeros) != std::ranges::max(*zeros) ||
      !std::ranges::all_of(scales, [](double x) { return x > 0 && std::isfinite(x); }))
    return std::nullopt;
  const Value* codes = quantizer->is("QuantizeLinear") ? quantizer->output() : quantizer->input(0);
  // The library fills in an absent zero point with one of the wrong shape or type.
  if (codes->dtype != DType::Int32 && (!zero || zeros->size() != scales.size())) return std::nullopt;
  const int64_t axis = quantizer->attributes.integer("axis", 1);
  return Grid{codes->dtype, scales, zeros->front(), axis < 0 ? axis + codes->rank() : axis};
}

std::optional<Grid> grid_before(const Value* value) { return grid_of(value->producer("DequantizeLinear")); }

bool is_per_tensor(const std::optional<Grid>& grid) {
  return grid && grid->is_of_bytes() && grid->scales.size() == 1;
}

bool is_quantized_after(const Value* result) {
  const Node* reader = result->sole_user();
  return reader && reader->is("QuantizeLinear") && is_per_tensor(grid_of(reader));
}

/// The integer kernels add the bias to the sum as it is, as if its scale were the product of the other two.
bool is_bias_of(const Value* bias, const Grid& data, const Grid& weights) {
  constexpr double kRounding = 1e-6;
  const auto grid = grid_before(bias);
  if (!grid || grid->dtype != DType::Int32 || grid->zero != 0) return false;
  for (size_t channel = 0; channel < std::max(grid->scales.size(), weights.scales.size()); ++channel) {
    if (std::abs(grid->scale(channel) / (data.scale(0) * weights.scale(channel)) - 1) > kRounding)
      return false;
  }
  return true;
}

/// The weights may have a scale for each output channel, which is along `channel_axis`.
bool is_sound_layer(const Node& node, int64_t channel_axis) {
  const auto data = grid_before(node.input(0));
  const auto weights = grid_before(node.input(1));
  return is_per_tensor(data) && weights && weights->is_of_bytes() &&
         (weights->scales.size() == 1 || weights->axis == channel_axis) &&
         (!node.input(2) || is_bias_of(node.input(2), *data, *weights));
}

/// The library has no kernel for larger blocks, and then returns zeros.
bool has_weights_in_small_blocks(const Node& product) {
  constexpr int64_t kLargestBlock = 256;
  const Node* weights = product.input(1)->producer("DequantizeLinear");
  const int64_t block = weights ? weights->attributes.integer("block_size", 0) : 0;
  return block > 0 && block <= kLargestBlock && bit_width(weights->input(0)->dtype) == 4 &&
         !product.input(0)->producer("DequantizeLinear");
}

bool is_among(const Node& node, std::initializer_list<std::string_view> types) {
  return std::ranges::any_of(types, [&](std::string_view type) { return node.is(type); });
}

bool has_undilated_window(const Node& node) {
  return has_plain_window(node) && !node.uses_extra_outputs() &&
         std::ranges::all_of(node.attributes.integers("dilations"), [](int64_t step) { return step == 1; });
}

/// The fused kernel takes one scale and one bias for each column, whatever their shapes say.
bool varies_only_by_column(const Value* factor) {
  return factor->rank() == 0 || (factor->rank() == 1 && factor->dim(0).is_constant());
}

Value* other_operand(const Node& node, const Value* operand) {
  return node.input(node.input(0) == operand ? 1 : 0);
}

/// Whether all is per tensor or per column, from a MatMulInteger to the scale and the bias after it.
bool is_sound_integer_product(const Node& product) {
  const Node* cast = product.output()->sole_user();
  const Node* scaled = cast && cast->is("Cast") ? cast->output()->sole_user() : nullptr;
  if (!scaled || !scaled->is("Mul") || product.input(0)->rank() == 1 || product.input(1)->rank() != 2)
    return false;
  const Node* scales = other_operand(*scaled, cast->output())->producer("Mul");
  if (!scales || !std::ranges::all_of(scales->inputs(), varies_only_by_column) ||
      (scales->input(0)->rank() != 0 && scales->input(0)->dim(0) != 1))
    return false;
  const Node* biased = scaled->output()->sole_user();
  if (!biased || !biased->is("Add")) return true;
  const Value* bias = other_operand(*biased, scaled->output());
  return !bias->is_constant() || bias->shape == Shape{product.input(1)->dim(1)};
}

void drop_idle_clamp(Node& quantizer) {
  const Node* clamp = quantizer.input(0)->producer();
  const auto grid = grid_of(&quantizer);
  const auto bounds = clamp && is_among(*clamp, {"Relu", "Clip"}) ? cpu::clamp_bounds(*clamp) : std::nullopt;
  if (!bounds || !is_per_tensor(grid)) return;
  const auto code = [&](float x) {
    return std::nearbyint(x / static_cast<float>(grid->scale(0))) + grid->zero;
  };
  const double least = grid->dtype == DType::Int8 ? INT8_MIN : 0;
  if (code((*bounds)[0]) > least || code((*bounds)[1]) < least + UINT8_MAX) return;
  Value* clamped = quantizer.input(0);
  quantizer.set_input(0, clamp->input(0));
  if (!clamped->is_used()) clamped->graph().erase(*clamped->producer());
}

void separate(Node& reader, size_t slot) {
  Value* source = reader.input(slot);
  Value* copy =
      reader.graph().add_node({.type = "Identity", .version = reader.version}, std::array{source}).output();
  copy->set_facts(*source);
  copy->producer()->placement = reader.placement;
  reader.set_input(slot, copy);
}

void separate_if_unsound(Node& node) {
  const bool is_sound = is_sound_in_integers(node);
  for (size_t slot = 0; slot < node.inputs().size() && node.is_standard(); ++slot) {
    const Node* source = node.input(slot) ? node.input(slot)->producer() : nullptr;
    if (!source) continue;
    if (source->is("MatMulInteger") ? !is_sound_integer_product(*source)
                                    : source->is("DequantizeLinear") && !is_sound)
      separate(node, slot);
  }
}

}  // namespace

bool is_sound_in_integers(const Node& node) {
  if (node.is("MatMul"))
    return agrees_with_our_kernel(node) &&
           (has_weights_in_small_blocks(node) || is_sound_layer(node, node.input(1)->rank() == 2 ? 1 : -1));
  if (node.is("Gemm")) {
    return node.attributes.real("alpha", 1) == 1 && node.attributes.real("beta", 1) == 1 &&
           is_sound_layer(node, node.attributes.integer("transB", 0) != 0 ? 0 : 1);
  }
  if (!std::ranges::all_of(node.outputs(), is_quantized_after)) return false;
  if (node.is("Conv")) return has_plain_window(node) && is_sound_layer(node, 0);
  const auto is_dequantized = [](const Value* input) { return input && is_per_tensor(grid_before(input)); };
  if (is_among(node, {"Add", "Mul", "Concat"})) return std::ranges::all_of(node.inputs(), is_dequantized);
  if (!is_dequantized(node.input(0))) return false;
  if (is_among(node, {"MaxPool", "AveragePool"})) return has_undilated_window(node);
  return is_among(node, {"GlobalAveragePool", "LeakyRelu", "Sigmoid"}) ||
         (is_among(node, {"Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Gather", "Slice",
                          "Split", "Expand", "Tile", "Resize"}) &&
          agrees_with_our_kernel(node));
}

bool finishes_integer_product(const Node& node) {
  if (node.is("Cast")) return node.input(0)->producer("MatMulInteger") != nullptr;
  const auto follows = [&](std::string_view type) {
    return std::ranges::any_of(node.inputs(), [&](const Value* input) {
      return input->producer(type) && finishes_integer_product(*input->producer());
    });
  };
  return (node.is("Mul") && follows("Cast")) || (node.is("Add") && follows("Mul"));
}

void separate_unsound_groups(Module& part) {
  part.graph->for_each_graph([](Graph& graph) {
    for (Node* node : graph.nodes()) {
      if (node->is("QuantizeLinear")) drop_idle_clamp(*node);
    }
    for (Node* node : graph.nodes()) separate_if_unsound(*node);
    graph.sort();
  });
}

}  // namespace skewline::ort
