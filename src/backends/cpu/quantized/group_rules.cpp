#include "backends/cpu/quantized/product_builder.h"
#include "backends/cpu/quantized/quantized_rules.h"
#include "backends/cpu/quantized/quantizers.h"
#include "ir/elements.h"
#include "ops/axes.h"
#include "ops/quantized.h"

namespace skewline::cpu {
namespace {

/// That of a QuantizeLinear or a DequantizeLinear with one constant scale, for its codes as uint8.
std::optional<Grid> constant_grid(const Node& quantizer, const Value* codes) {
  // Within these bounds, no ratio of scales overflows.
  constexpr double kLargestScale = 1e15;
  const auto scale = single_number(quantizer.input(1)->tensor);
  const auto zero = quantizer.input(2) ? single_number(quantizer.input(2)->tensor) : 0.0;
  if (!is_plain_quantizer(quantizer) || !is_8_bits(codes) || !scale || !zero ||
      !(*scale > 1 / kLargestScale && *scale < kLargestScale))
    return std::nullopt;
  return Grid{static_cast<float>(*scale),
              {static_cast<int32_t>(*zero) + (codes->dtype == DType::Int8 ? 128 : 0)}};
}

bool has_constant_operands(const Node& node) {
  return std::ranges::all_of(node.operands(), &Value::is_constant);
}

/// The result stays a recipe until it is packed, so that only one form of a weight is held.
Replacement fold_quantizer(Node& node, Builder& b) {
  constexpr int64_t kLargestComputed = 1 << 14;
  if (!b.options().evaluator || !is_plain_quantizer(node) || !has_constant_operands(node)) return {};
  std::vector<Tensor> inputs;
  for (const Value* input : node.inputs()) inputs.push_back(input ? input->tensor : Tensor());
  const auto recipe = [inputs, compute = b.options().evaluator->prepare(node)]() {
    std::vector<Tensor> sources = inputs;
    sources[0] = TensorStorage::transient(inputs[0]);
    Tensor result = compute(sources)[0];
    TensorStorage::release_pages(sources[0]);
    return result;
  };
  const bool is_small = inputs[0].size() <= kLargestComputed;
  return b.constant(is_small ? recipe()
                             : TensorStorage::deferred(node.output()->dtype, inputs[0].shape(), recipe));
}

Replacement quantize_elementwise(Node& node, Builder& b) {
  if (has_constant_operands(node)) return fold_quantizer(node, b);
  const auto grid = constant_grid(node, node.output());
  if (!grid) return {};
  Value* codes = b.op(kQuantize, {node.input(0)}, grid->added_to({}, "y_"));
  return node.output()->dtype == DType::Int8 ? b.op(kFlipSign, {codes}) : codes;
}

/// A constant is left for the product that may read it.
Replacement dequantize_elementwise(Node& node, Builder& b) {
  const auto grid = constant_grid(node, node.input(0));
  if (!grid || node.input(0)->is_constant()) return {};
  return b.op(kDequantize, {as_unsigned(node.input(0), b)}, grid->added_to({}, "x_"));
}

Replacement cancel_flips(Node& node, Builder& b) {
  const Node* earlier = b.producer(node.input(0), kFlipSign);
  return earlier ? earlier->input(0) : nullptr;
}

/// The inputs that hold the elements which an operator only moves. None for any other operator.
std::vector<Value*> moved_inputs(const Node& node) {
  if (node.is("Concat")) return node.inputs();
  const bool repeats = node.is("Resize") && node.attributes.string("mode", "nearest") == "nearest" &&
                       node.attributes.string("coordinate_transformation_mode", "") != "tf_crop_and_resize";
  const auto is_it = [&](std::string_view type) { return node.is(type); };
  const bool moves = repeats || has_trait(node, Trait::View) ||
                     std::ranges::any_of(std::array{"Transpose", "Gather", "Slice", "Expand", "Tile"}, is_it);
  return moves ? std::vector{node.input(0)} : std::vector<Value*>();
}

/// The Quantize then meets the Dequantize, and on one grid they cancel.
Replacement move_codes(Node& node, Builder& b) {
  const Node* move = b.sole_producer(node.input(0));
  const std::vector<Value*> moved = move ? moved_inputs(*move) : std::vector<Value*>();
  const auto is_dequantized = [&](const Value* input) { return b.producer(input, kDequantize) != nullptr; };
  if (moved.empty() || !std::ranges::all_of(moved, is_dequantized)) return {};
  std::vector<Value*> inputs = move->inputs();
  for (size_t slot = 0; slot < moved.size(); ++slot) inputs[slot] = b.like(node, {moved[slot]});
  Value* codes = b.like(*move, inputs);
  return is_runnable(*codes->producer()) ? codes : nullptr;
}

/// Among other quantized operators, it then gets their layout.
Replacement pool_between_quantizers(Node& node, Builder& b) {
  if (node.uses_extra_outputs() ||
      (!b.producer(node.input(0), kQuantize) && !b.producer(node.input(0), kFlipSign)))
    return {};
  Value* reals = b.op(kDequantize, {as_unsigned(node.input(0), b)}, Grid().added_to({}, "x_"));
  Value* codes = b.op(kQuantize, {b.like(node, {reals})}, Grid().added_to({}, "y_"));
  return node.output()->dtype == DType::Int8 ? b.op(kFlipSign, {codes}) : codes;
}

/// An embedding table stays in 8 bits, and only the rows that are taken become floats.
Replacement gather_codes(Node& node, Builder& b) {
  const Node* table = b.producer(node.input(0), "DequantizeLinear");
  if (!table || !is_plain_quantizer(*table) || !has_constant_operands(*table) ||
      !is_8_bits(table->input(0)) || table->input(0)->rank() != 2 ||
      table->attributes.integer("block_size", 0) != 0 ||
      resolve_axis(node.attributes.integer("axis", 0), 2) != 0)
    return {};
  Value* indices = node.input(1);
  Value* rows = b.like(node, {table->input(0), indices});
  if (is_single(table->input(1)) || resolve_axis(table->attributes.integer("axis", 1), 2) == 1)
    return b.op("DequantizeLinear", {rows, table->input(1), table->input(2)}, {{"axis", int64_t{-1}}});
  const auto by_row = [&](Value* list) {
    return b.op("Gather", {b.reshape(cast(list, DType::Float32, b), {-1, 1}), indices});
  };
  Value* reals = cast(rows, DType::Float32, b);
  return b.op("Mul", {table->input(2) ? b.op("Sub", {reals, by_row(table->input(2))}) : reals,
                      by_row(table->input(1))});
}

/// The codes that a value is dequantized from, if they have one grid, or one for each index of `axis`.
std::optional<Factor> factor_of(Value* value, std::optional<int64_t> axis, Builder& b) {
  if (const Node* source = b.producer(value, kDequantize)) {
    const Grid grid = Grid::read(source->attributes, "x_").value();
    return Factor{source->input(0), b.scalar(DType::Float32, grid.scale),
                  b.scalar(DType::UInt8, grid.range.zero)};
  }
  const Node* source = b.producer(value, "DequantizeLinear");
  if (!source || !is_plain_quantizer(*source) || !value->shape) return std::nullopt;
  const bool is_along_axis = axis && source->input(1)->rank() == 1 && value->rank() > 1 &&
                             source->attributes.integer("block_size", 0) == 0 &&
                             (source->attributes.integer("axis", 1) - *axis) % value->rank() == 0;
  if (!is_single(source->input(1)) && !is_along_axis) return std::nullopt;
  return Factor{source->input(0), source->input(1), source->input(2)};
}

/// The same with one grid, also through a view or a Transpose of the real numbers.
std::optional<Factor> activation_of(Value* value, Builder& b) {
  const Node* move = b.producer(value);
  if (!move || !(has_trait(*move, Trait::View) || move->is("Transpose")))
    return factor_of(value, std::nullopt, b);
  auto factor = factor_of(move->input(0), std::nullopt, b);
  if (!factor) return std::nullopt;
  std::vector<Value*> inputs = move->inputs();
  inputs[0] = factor->codes;
  factor->codes = b.like(*move, inputs);
  return factor;
}

/// Sums of int32 wrap around, which a product of real numbers must not. An open depth may be any.
bool may_overflow(const Dim& depth) { return !Dim(INT32_MAX / (UINT8_MAX * UINT8_MAX)).at_least(depth); }

Replacement quantized_conv(Node& node, Builder& b) {
  const auto data = activation_of(node.input(0), b);
  const auto weights = data ? factor_of(node.input(1), 0, b) : std::nullopt;
  if (!data || !weights || !can_convolve(*data, *weights) ||
      may_overflow(product(std::span(*weights->codes->shape).subspan(1))))
    return {};
  return convolve(*data, *weights, nullptr, node.input(2), b);
}

Replacement quantized_matmul(Node& node, Builder& b) {
  auto data = activation_of(node.input(0), b);
  if (!data) return {};
  bool is_transposed = node.attributes.integer("transB", 0) != 0;
  Value* right = node.input(1);
  if (const Node* turn = b.producer(right, "Transpose");
      turn && permutation_of(OpView(*turn)) == Ints{1, 0}) {
    is_transposed = !is_transposed;
    right = turn->input(0);
  }
  auto weights = factor_of(right, is_transposed ? 0 : -1, b);
  if (!weights) weights = activation_of(right, b);
  if (!weights || !can_multiply(*data, *weights)) return {};
  if (node.attributes.integer("transA", 0) != 0) data->codes = b.transpose(data->codes, {1, 0});
  // Floats are faster than the integers that serve any shapes.
  if (!suits_integer_kernel(*data, *weights) || may_overflow(weights->codes->dim(is_transposed ? -1 : -2)))
    return {};

  const auto scaled = [&](Value* value, const char* name) {
    const float factor = node.attributes.real(name, 1);
    return factor == 1 ? value : b.op("Mul", {value, b.scalar(DType::Float32, factor)});
  };
  data->scale = scaled(data->scale, "alpha");
  Value* product = multiply(*data, *weights, nullptr, is_transposed, b);
  if (!node.input(2) || node.attributes.real("beta", 1) == 0) return product;
  return b.op("Add", {product, scaled(node.input(2), "beta")});
}

/// Before data that is not quantized, weights stay in 8 bits as those in blocks do: each column is one block.
Replacement block_lone_weights(Node& node, Builder& b) {
  constexpr int64_t kBlockUnit = 16;
  const Node* source = b.producer(node.input(1), "DequantizeLinear");
  if (!source || !is_plain_quantizer(*source) || !has_constant_operands(*source) ||
      !is_8_bits(source->input(0)) || source->input(0)->rank() != 2 || source->input(0)->tensor.size() == 0 ||
      source->attributes.integer("block_size", 0) != 0)
    return {};
  const int64_t depth_axis = node.attributes.integer("transB", 0) != 0 ? 1 : 0;
  if (!factor_of(node.input(1), 1 - depth_axis, b)) return {};
  Sizes sizes = source->input(0)->tensor.shape();
  const int64_t block = round_up(std::exchange(sizes[depth_axis], 1), kBlockUnit);
  const auto for_each_column = [&](const Value* given) -> Value* {
    if (!given) return nullptr;
    Tensor all(given->dtype, sizes);
    const std::span<const std::byte> bytes = given->tensor.bytes();
    for (size_t done = 0; done < all.byte_size(); done += bytes.size())
      std::ranges::copy(bytes, all.mutable_bytes().subspan(done).begin());
    return b.constant(all);
  };
  std::vector<Value*> inputs = node.inputs();
  inputs[1] = b.op("DequantizeLinear",
                   {source->input(0), for_each_column(source->input(1)), for_each_column(source->input(2))},
                   {{"axis", depth_axis}, {"block_size", block}});
  return b.like(node, inputs);
}

Replacement sink_through_dynamic_quantizer(Node& node, Builder& b) {
  const Node* transpose = b.producer(node.input(0), "Transpose");
  if (!transpose) return {};
  std::vector<Value*> results = b.node(node, {transpose->input(0)}, node.output_count()).outputs();
  results[0] = b.like(*transpose, {results[0]});
  return results;
}

}  // namespace

Rule node_rule(std::string name, const std::vector<std::string_view>& types,
               Replacement (*rewrite)(Node&, Builder&)) {
  return Rule(std::move(name), "").on(types).replace(Rule::OnNode(rewrite));
}

Rule cancel_quantizers_rule() {
  return node_rule("cancel-quantizers", {kQuantize}, [](Node& node, Builder& b) -> Replacement {
    const Node* source = b.producer(node.input(0), kDequantize);
    const bool cancels = source && Grid::read(source->attributes, "x_") == Grid::read(node.attributes, "y_");
    return cancels ? source->input(0) : nullptr;
  });
}

RuleSet quantized_group_rules() {
  RuleSet rules{node_rule("quantize-elementwise", {"QuantizeLinear"}, quantize_elementwise),
                node_rule("dequantize-elementwise", {"DequantizeLinear"}, dequantize_elementwise),
                node_rule("cancel-flips", {kFlipSign}, cancel_flips),
                cancel_quantizers_rule(),
                node_rule("move-codes", {kQuantize}, move_codes),
                node_rule("pool-between-quantizers", {"MaxPool"}, pool_between_quantizers),
                node_rule("gather-codes", {"Gather"}, gather_codes),
                node_rule("quantized-conv", {"Conv"}, quantized_conv),
                node_rule("quantized-matmul", {"MatMul", "Gemm"}, quantized_matmul),
                node_rule("block-lone-weights", {"MatMul", "Gemm"}, block_lone_weights)};
  for (const Lowering& lowering : quantized_lowerings()) rules.push_back(rule_of(lowering));
  return rules;
}

RuleSet quantized_layout_rules() {
  return {node_rule("dequantize-constant", {"DequantizeLinear"}, fold_quantizer),
          node_rule("sink-transpose-quantizer", {"DynamicQuantizeLinear"}, sink_through_dynamic_quantizer)};
}

}  // namespace skewline::cpu
