#include "backends/cpu/conv/conv_form.h"
#include "backends/cpu/kernels/element_types.h"
#include "backends/cpu/kernels/kernel.h"
#include "backends/cpu/lower/definitions.h"
#include "backends/cpu/matmul/half_weights.h"
#include "ops/axes.h"
#include "ops/operator_table.h"

// ONNX Runtime's fused activations, norms and products, as the standard operators that they were made of.
namespace skewline::cpu {
namespace {

bool has_like_floats(const Node& node) { return has_wide_float_data(node) && has_one_type(node); }

/// The term may be omitted.
Value* plus(Value* x, Value* term, Builder& b) { return term ? b.op("Add", {x, term}) : x; }

Value* fast_gelu(Value* x, Builder& b) { return b.op("Gelu", {x}, {{"approximate", std::string("tanh")}}); }

Replacement spell_out_activation(Node& node, Builder& b) {
  Value* x = plus(node.input(0), node.input(1), b);
  if (node.type == "BiasAdd") return b.op("Add", {x, node.input(2)});
  if (node.type == "FastGelu") return fast_gelu(x, b);
  if (node.type != "BiasSplitGelu") return b.op("Gelu", {x});
  const Node& halves = b.node({.type = "Split",
                               .version = b.opset(),
                               .attributes = {{"axis", int64_t{-1}}, {"num_outputs", int64_t{2}}}},
                              {x}, 2);
  return b.op("Mul", {halves.output(0), b.op("Gelu", {halves.output(1)})});
}

bool wants_no_statistics(const Node& node) {
  const auto is_used = [&](size_t index) {
    return index < node.output_count() && node.output(index)->is_used();
  };
  const bool has_axes = node.input(0)->shape || node.attributes.integer("axis", -1) == -1;
  return has_like_floats(node) && has_axes && !is_used(1) && !is_used(2);
}

Replacement rename_simplified_norm(Node& node, Builder& b) {
  return b.op(
      "RMSNormalization", {node.input(0), node.input(1)},
      {{"axis", node.attributes.integer("axis", -1)}, {"epsilon", node.attributes.real("epsilon", 1e-5F)}});
}

Attributes epsilon_of(const Node& node) { return {{"epsilon", node.attributes.real("epsilon", 1e-12F)}}; }

Replacement add_and_normalize(Node& node, Builder& b) {
  const bool centres = node.type == "SkipLayerNormalization";
  // A bias that is added first can join the product before it.
  Value* sum = b.op("Add", {plus(node.input(0), node.input(centres ? 4 : 3), b), node.input(1)});
  Value* normal = centres ? b.op("LayerNormalization", {sum, node.input(2), node.input(3)}, epsilon_of(node))
                          : b.op("RMSNormalization", {sum, node.input(2)}, epsilon_of(node));
  return std::vector<Value*>{normal, nullptr, nullptr, sum};
}

bool has_groups_of_pixels(const Node& node) {
  const bool knows_skip = !node.input(3) || node.input(3)->rank() == 2 || node.input(3)->rank() == 4;
  return has_like_floats(node) && node.input(0)->rank() == 4 && knows_skip &&
         node.attributes.integer("groups", 0) > 0;
}

Replacement spell_out_group_norm(Node& node, Builder& b) {
  const bool is_channels_last = node.attributes.integer("channels_last", 1) != 0;
  const Ints order = is_channels_last ? Ints{0, 3, 1, 2} : Ints{0, 1, 2, 3};
  Value* sum = node.input(0);
  if (Value* skip = node.input(3))
    sum = b.op("Add", {sum, skip->rank() == 4 ? skip : b.unsqueeze(skip, {order[2], order[3]})});
  if (Value* bias = node.input(4))
    sum = b.op("Add", {sum, is_channels_last ? bias : b.unsqueeze(bias, {1, 2})});
  Value* normal = b.op("GroupNormalization", {b.transpose(sum, order), node.input(1), node.input(2)},
                       {{"num_groups", node.attributes.integer("groups", 0)},
                        {"epsilon", node.attributes.real("epsilon", 1e-5F)}});
  if (node.attributes.integer("activation", 0) != 0) normal = b.op("Swish", {normal});
  return std::vector{b.transpose(normal, inverse_permutation(order)), sum};
}

enum EmbeddingInput : uint8_t {
  kWords,
  kSegments,
  kWordTable,
  kPlaceTable,
  kSegmentTable,
  kScale,
  kShift,
  kSeen,
  kPlaces
};

bool has_embedding_tables(const Node& node) {
  const auto is_table = [&](EmbeddingInput slot) {
    return node.input(slot) && node.input(slot)->dtype == node.input(kWordTable)->dtype;
  };
  const auto holds_ids = [&](EmbeddingInput slot) {
    return !node.input(slot) || is_index(node.input(slot)->dtype);
  };
  return node.input(kWords)->rank() == 2 && is_float(node.input(kWordTable)->dtype) &&
         std::ranges::all_of(std::array{kPlaceTable, kScale, kShift}, is_table) &&
         (!node.input(kSegments) || is_table(kSegmentTable)) &&
         std::ranges::all_of(std::array{kWords, kSegments, kSeen, kPlaces}, holds_ids);
}

Replacement embed_and_normalize(Node& node, Builder& b) {
  Value* words = node.input(kWords);
  Value* places = node.input(kPlaces) ? node.input(kPlaces) : count_up_to(size_of(words, 1, b), b);
  Value* sum = b.op("Add", {b.op("Gather", {node.input(kWordTable), words}),
                            b.op("Gather", {node.input(kPlaceTable), places})});
  if (node.input(kSegments))
    sum = b.op("Add", {sum, b.op("Gather", {node.input(kSegmentTable), node.input(kSegments)})});
  Value* seen = node.input(kSeen);
  Value* lengths =
      seen ? b.reduce("ReduceSum", cast(b.op("Equal", {seen, b.scalar(seen->dtype, 1)}), DType::Int32, b),
                      {1}, false)
           : b.op("Expand", {b.scalar(DType::Int32, 0), size_of(words, 0, b)});
  return std::vector{
      b.op("LayerNormalization", {sum, node.input(kScale), node.input(kShift)}, epsilon_of(node)), lengths,
      sum};
}

bool has_ranked_factors(const Node& node) {
  return has_like_floats(node) && node.input(0)->shape && node.input(1)->shape;
}

Value* turned_factor(const Node& node, size_t slot, Builder& b) {
  Value* factor = node.input(slot);
  if (factor->rank() < 2) return factor;
  Ints order = axes_between(0, factor->rank());
  if (node.attributes.integer(slot == 0 ? "transBatchA" : "transBatchB", 0) != 0)
    std::rotate(order.begin(), order.begin() + 1, order.end() - 1);
  if (node.attributes.integer(slot == 0 ? "transA" : "transB", 0) != 0)
    std::swap(order.back(), order.end()[-2]);
  return b.transpose(factor, order);
}

Replacement spell_out_product(Node& node, Builder& b) {
  Value* product = b.op("MatMul", {turned_factor(node, 0, b), turned_factor(node, 1, b)}, storage_of(node));
  if (node.type == "GemmFastGelu") return fast_gelu(plus(product, node.input(2), b), b);
  return b.op("Mul", {product, b.scalar(product->dtype, node.attributes.real("alpha", 1))});
}

bool has_known_activation(const Node& node) {
  constexpr auto kKnown =
      std::to_array<std::string_view>({"Relu", "Tanh", "Sigmoid", "LeakyRelu", "HardSigmoid", "HardSwish",
                                       "Clip", "Elu", "Selu", "Softplus", "Softsign", "ThresholdedRelu", ""});
  const int rank = node.input(1)->rank();
  return has_only_float32(node) && std::ranges::count(kKnown, node.attributes.string("activation", "")) > 0 &&
         (node.type == "FusedGemm" || (rank >= 3 && rank <= 5 && has_conv_algorithm(node)));
}

/// A FusedConv lists the parameters of its activation, and a FusedGemm names them.
Replacement compute_and_activate(Node& node, Builder& b) {
  constexpr std::string_view kPrefix = "activation_";
  const bool convolves = node.type == "FusedConv";
  Attributes own;
  Attributes parameters;
  for (const Attribute& attribute : node.attributes) {
    if (attribute.name.starts_with(kPrefix))
      parameters.set(attribute.name.substr(kPrefix.size()), attribute.value);
    else if (attribute.name != "activation")
      own.add(attribute);
  }
  const auto* listed = parameters.find<std::vector<float>>("params");
  const std::vector<float> list = listed ? *listed : std::vector<float>();
  parameters.erase("params");
  Value* x = plus(b.op(convolves ? "Conv" : "Gemm", {node.input(0), node.input(1), node.input(2)}, own),
                  node.input(3), b);
  const std::string activation = node.attributes.string("activation", "");
  std::vector<Value*> operands{x};
  for (size_t index = 0; index < std::min<size_t>(list.size(), 2); ++index) {
    if (activation == "Clip")
      operands.push_back(b.scalar(x->dtype, list[index]));
    else
      parameters.set(index == 0 ? "alpha" : "beta", list[index]);
  }
  return activation.empty() ? x : b.op(activation, operands, parameters);
}

}  // namespace

std::vector<Lowering> microsoft_layer_lowerings() {
  std::vector<Lowering> lowerings{
      {"spell-out-activation",
       {"Gelu", "FastGelu", "BiasGelu", "BiasAdd", "BiasSplitGelu"},
       has_like_floats,
       spell_out_activation},
      {"add-and-normalize",
       {"SkipLayerNormalization", "SkipSimplifiedLayerNormalization"},
       wants_no_statistics,
       add_and_normalize},
      {"spell-out-fused-group-norm",
       {"GroupNorm", "SkipGroupNorm"},
       has_groups_of_pixels,
       spell_out_group_norm},
      {"embed-and-normalize", {"EmbedLayerNormalization"}, has_embedding_tables, embed_and_normalize},
      {"spell-out-product", {"FusedMatMul", "GemmFastGelu"}, has_ranked_factors, spell_out_product},
      {"compute-and-activate", {"FusedConv", "FusedGemm"}, has_known_activation, compute_and_activate},
  };
  for (Lowering& lowering : lowerings) lowering.domain = kMicrosoftDomain;
  // It stands in ONNX's own domain, though no opset has it.
  lowerings.push_back({"rename-simplified-norm",
                       {"SimplifiedLayerNormalization"},
                       wants_no_statistics,
                       rename_simplified_norm});
  return lowerings;
}

}  // namespace skewline::cpu
