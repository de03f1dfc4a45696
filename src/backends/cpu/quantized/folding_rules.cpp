#include "backends/cpu/elementwise/element_ops.h"
#include "backends/cpu/quantized/product/integer_epilogue.h"
#include "backends/cpu/quantized/product_builder.h"
#include "backends/cpu/quantized/quantized_rules.h"
#include "ops/axes.h"
#include "ops/fused.h"
#include "ops/quantized.h"
#include "ops/windows.h"
#include "rewrite/fuser.h"

namespace skewline::cpu {
namespace {

bool is_product(const Node* node) { return node && (node->is(kQuantizedMatMul) || node->is(kQuantizedConv)); }

bool varies_only_by_column(const Value* operand, const Value* result) {
  if (!operand->shape || result->rank() < std::max(operand->rank(), 1)) return false;
  return is_single(operand) ||
         (product(*operand->shape) == operand->dim(-1) && operand->dim(-1) == result->dim(-1));
}

std::vector<Value*> all_inputs(const Node& product) {
  std::vector<Value*> inputs = product.inputs();
  inputs.resize(ProductSlot::kCount);
  return inputs;
}

Replacement take_bias(Node& add, Builder& b) {
  const size_t slot = add.output()->dtype == DType::Int32 ? ProductSlot::kIntegerBias : ProductSlot::kBias;
  for (const size_t side : {0, 1}) {
    const Node* product = b.sole_producer(add.input(side));
    if (!is_product(product) || product->output()->dtype == DType::UInt8 || product->input(slot) ||
        !varies_only_by_column(add.input(1 - side), product->output()))
      continue;
    std::vector<Value*> inputs = all_inputs(*product);
    inputs[slot] = add.input(1 - side);
    return b.like(*product, inputs);
  }
  return {};
}

Replacement take_scale(Node& mul, Builder& b) {
  for (const size_t side : {0, 1}) {
    const Node* cast = b.sole_producer(mul.input(side), "Cast");
    const Node* product = cast && is_float32(cast->output()) ? b.sole_producer(cast->input(0)) : nullptr;
    Value* scale = mul.input(1 - side);
    if (!is_product(product) || product->output()->dtype != DType::Int32 ||
        !varies_only_by_column(scale, product->output()))
      continue;
    std::vector<Value*> inputs = all_inputs(*product);
    inputs[ProductSlot::kWeightScale] = scale;
    const Node* both = b.producer(scale, "Mul");
    for (const size_t single : {0, 1}) {
      if (!both || !is_single(both->input(single))) continue;
      inputs[ProductSlot::kDataScale] = both->input(single);
      inputs[ProductSlot::kWeightScale] = both->input(1 - single);
    }
    return b.like(*product, inputs);
  }
  return {};
}

/// What a Quantize reads, and its grid. A Relu or a Clip between them only narrows the codes.
std::pair<Node*, Grid> source_and_grid(const Node& quantize, const Builder& b) {
  const Grid grid = Grid::read(quantize.attributes, "y_").value();
  Node* source = b.sole_producer(quantize.input(0));
  const auto bounds = source && source->input(0) ? clamp_bounds(*source) : std::nullopt;
  return bounds ? std::pair(b.sole_producer(source->input(0)), grid.clamped(*bounds))
                : std::pair(source, grid);
}

Replacement take_grid(Node& quantize, Builder& b) {
  const auto [source, grid] = source_and_grid(quantize, b);
  if (!is_product(source) && !(source && source->is(kQuantizedAveragePool))) return {};
  return b.op(source->type, source->inputs(), grid.added_to(source->attributes, "y_"));
}

Replacement add_in_codes(Node& quantize, Builder& b) {
  const auto [add, grid] = source_and_grid(quantize, b);
  if (!add || !add->is("Add") || !add->input(0)->has_shape_of(*add->input(1))) return {};
  const Node* first = b.producer(add->input(0), kDequantize);
  const Node* second = b.producer(add->input(1), kDequantize);
  if (!first || !second) return {};
  const Attributes grids = Grid::read(second->attributes, "x_").value().added_to(first->attributes, "b_");
  return b.op(kQuantizedAdd, {first->input(0), second->input(0)}, grid.added_to(grids, "y_"));
}

bool has_no_empty_window(const Node& pool) {
  const Ints kernel = pool.attributes.integers("kernel_shape");
  const Ints pads = pool.attributes.integers("pads");
  for (size_t index = 0; index < pads.size(); ++index) {
    if (kernel.empty() || pads[index] >= kernel[index % kernel.size()]) return false;
  }
  // The sum of a larger window could overflow.
  constexpr int64_t kMostTaps = 1 << 20;
  return Dim(kMostTaps).at_least(product(shape_from(kernel))) &&
         std::ranges::all_of(pool.attributes.integers("dilations"), [](int64_t step) { return step == 1; });
}

/// Where the channels are not last already, it is the codes that are transposed.
Replacement pool_codes(Node& pool, Builder& b) {
  const Node* turn = b.producer(pool.input(0), "Transpose");
  const Node* source = b.producer((turn ? *turn : pool).input(0), kDequantize);
  if (!source || !has_no_empty_window(pool)) return {};
  Value* codes = turn ? b.like(*turn, source->inputs()) : source->input(0);
  if (pool.is(kChannelsLastMaxPool))
    return b.like(*source, {b.op(kQuantizedMaxPool, {codes}, pool.attributes)});
  return b.op(kQuantizedAveragePool, {codes},
              Grid::read(source->attributes, "x_").value().added_to(pool.attributes, "x_"));
}

Replacement mean_of_codes(Node& mean, Builder& b) {
  const Node* source = b.producer(mean.input(0), kDequantize);
  const auto reduced = reduced_axes(OpView(mean));
  if (!source || !reduced || reduced->size() < 3 || reduced->front() || reduced->back() ||
      std::ranges::count(*reduced, false) != 2)
    return {};
  Value* means = b.op(kQuantizedMean, source->inputs(), source->attributes);
  return mean.attributes.integer("keepdims", 1) != 0
             ? means
             : b.squeeze(means, axes_between(1, std::ssize(*reduced) - 1));
}

bool is_chain_member(const Node& node) {
  return fused_kind(node) == kChainKind || (has_trait(node, Trait::Elementwise) && find_kernel(node));
}

std::string choose_epilogue(Node& producer, Node& consumer, size_t) {
  const bool continues = (is_product(&producer) || fused_kind(producer) == kQuantizedProductKind) &&
                         is_chain_member(consumer) && is_float32(producer.output()) &&
                         is_float32(consumer.output()) &&
                         producer.output()->has_shape_of(*consumer.output()) &&
                         members_of(producer).size() + members_of(consumer).size() <= Chain::kMaxNodes;
  return std::string(
      continues || (is_product(&producer) && consumer.is(kQuantizedAdd)) ? kQuantizedProductKind : "");
}

/// Of two products that are added, the later takes the sum. A term that a chain would compute is left to
/// that.
std::string choose_residual(Node& producer, Node& consumer, size_t slot) {
  if (!consumer.is("Add")) return "";
  const Value* term = consumer.input(1 - slot);
  const Node* source = term->producer();
  const bool is_ready =
      !source || (source->position < producer.position && !(is_chain_member(*source) && term->sole_user()));
  return is_ready && term->has_shape_of(*consumer.output()) ? choose_epilogue(producer, consumer, slot) : "";
}

}  // namespace

RuleSet quantized_folding_rules() {
  return {node_rule("take-bias", {"Add"}, take_bias),
          node_rule("take-scale", {"Mul"}, take_scale),
          cancel_quantizers_rule(),
          node_rule("take-grid", {kQuantize}, take_grid),
          node_rule("add-in-codes", {kQuantize}, add_in_codes),
          node_rule("pool-codes", {kChannelsLastMaxPool, kChannelsLastAveragePool}, pool_codes),
          node_rule("mean-of-codes", {"ReduceMean"}, mean_of_codes)};
}

Rule quantized_residual_rule() {
  return fusion_rule("fuse-quantized-residual", "An integer product adds its residual as it stores a strip",
                     choose_residual);
}

Rule quantized_fusion_rule() {
  return fusion_rule("fuse-quantized-epilogue",
                     "A chain or a sum of codes finishes each strip of an integer product", choose_epilogue);
}

}  // namespace skewline::cpu
