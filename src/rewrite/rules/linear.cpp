#include "ir/dtype.h"
#include "ir/elements.h"
#include "ops/axes.h"
#include "rewrite/rules.h"
#include "rewrite/rules/channel_map.h"

namespace skewline {
namespace {

Value* float_constant(DType dtype, Sizes shape, const std::vector<double>& numbers, Builder& b) {
  if (dtype == DType::Float64) return b.constant(Tensor::of(std::move(shape), numbers));
  return b.constant(Tensor::of(std::move(shape), std::vector<float>(numbers.begin(), numbers.end())));
}

/// The axis of a layer's weights that lists its output channels.
std::optional<int> output_axis(const Node& layer) {
  if (layer.is("Conv")) return 0;
  if (layer.is("Gemm")) return layer.attributes.integer("transB", 0) != 0 ? 0 : 1;
  if (layer.is("ConvTranspose") && layer.attributes.integer("group", 1) == 1) return 1;
  return std::nullopt;
}

/// The layer's bias for each channel; zeros if it has none.
std::optional<std::vector<double>> bias_of(const Node& layer, size_t channels) {
  const Value* bias = layer.input(2);
  if (!bias) return std::vector<double>(channels, 0);
  if (!bias->is_constant()) return std::nullopt;
  auto numbers = layer.is("Gemm") ? per_channel(*bias, *layer.output()) : numbers_of(bias->tensor);
  if (!numbers || numbers->size() != channels) return std::nullopt;
  for (double& number : *numbers) number *= layer.attributes.real("beta", 1);
  return numbers;
}

Value* fold_into(const Node& layer, const ChannelMap& map, Builder& b) {
  const auto axis = output_axis(layer);
  Value* weights = layer.input(1);
  auto bias = axis ? bias_of(layer, map.scale.size()) : std::nullopt;
  if (!bias || !weights->is_constant() || !has_room_for_folding(weights->dtype) || !map.is_finite())
    return nullptr;
  const auto channels = std::ssize(map.scale);
  if (std::ranges::any_of(map.scale, [](double scale) { return scale != 1; })) {
    if (!b.may_rewrite(weights)) return nullptr;
    Sizes shape(weights->rank(), 1);
    shape[*axis] = channels;
    weights = b.op("Mul", {weights, float_constant(weights->dtype, shape, map.scale, b)});
  }
  for (int64_t c = 0; c < channels; ++c) (*bias)[c] = (*bias)[c] * map.scale[c] + map.shift[c];
  Operator folded = layer;
  folded.attributes.erase("beta");
  Value* new_bias = float_constant(weights->dtype, {channels}, *bias, b);
  new_bias->is_initializer = map.shift_is_weight || (layer.input(2) && layer.input(2)->is_initializer);
  return b.node(std::move(folded), {layer.input(0), weights, new_bias}).output();
}

Rule fold_channel_map(std::string name, std::string summary, const std::vector<std::string_view>& types) {
  return Rule(std::move(name), std::move(summary))
      .on(types)
      .replace([](Node& node, Builder& b) -> Replacement {
        for (const size_t slot : {0, 1}) {
          const Node* layer = b.sole_producer(node.input(slot));
          const auto map = layer && output_axis(*layer) ? channel_map(node, slot) : std::nullopt;
          if (Value* folded = map ? fold_into(*layer, *map, b) : nullptr) return folded;
        }
        return {};
      });
}

/// The spatial amounts of a Pad that adds only zeros, and only around the spatial axes.
std::optional<Ints> zero_border(const Node& pad) {
  const double fill =
      pad.input(2) ? single_number(pad.input(2)->tensor).value_or(1) : pad.attributes.real("value", 0);
  const auto amounts = pad_amounts(OpView(pad));
  const auto pads = amounts ? constants_of(*amounts) : std::nullopt;
  if (!pads || fill != 0 || pad.attributes.string("mode", "constant") != "constant") return std::nullopt;
  Ints border;
  for (size_t i = 0; i < pads->size(); ++i) {
    const bool is_spatial = i % (pads->size() / 2) >= 2;
    if (is_spatial ? (*pads)[i] < 0 : (*pads)[i] != 0) return std::nullopt;
    if (is_spatial) border.push_back((*pads)[i]);
  }
  return border;
}

Rule fold_pad() {
  return Rule("fold-pad", "A border of zeros is the padding of the Conv or AveragePool after it")
      .on({"Conv", "AveragePool"})
      .replace([](Node& node, Builder& b) -> Replacement {
        const Node* pad = b.producer(node.input(0), "Pad");
        auto border = pad ? zero_border(*pad) : std::nullopt;
        if (!border || node.attributes.string("auto_pad", "NOTSET") != "NOTSET") return {};
        const Ints own = node.attributes.integers("pads", Ints(border->size(), 0));
        if (own.size() != border->size()) return {};
        for (size_t i = 0; i < own.size(); ++i) (*border)[i] += own[i];
        Operator padded = node;
        padded.attributes.set("pads", *border);
        if (node.is("AveragePool")) {
          const bool skips_own_padding =
              node.attributes.integer("count_include_pad", 0) == 0 && std::ranges::max(own) > 0;
          const Ints kernel = node.attributes.integers("kernel_shape");
          if (skips_own_padding || node.attributes.integer("ceil_mode", 0) != 0 ||
              std::ranges::max(*border) >= std::ranges::min(kernel))
            return {};
          padded.attributes.set("count_include_pad", int64_t{1});
        }
        std::vector<Value*> inputs = node.inputs();
        inputs[0] = pad->input(0);
        return b.node(std::move(padded), inputs).output();
      });
}

Rule unflatten_gemm() {
  const Var x{"x"}, rows{"rows"}, weights{"weights"}, gemm{"gemm"};
  return Rule("unflatten-gemm", "Reshape, Gemm and Reshape back are MatMul and Add")
      .match(op("Reshape",
                {op("Gemm", {either({op("Reshape", {x}), op("Flatten", {x})}).as(rows), weights}).as(gemm)}))
      .even_if_shared()
      .replace([=](const Match& m, Builder& b) -> Replacement {
        const Attributes& flags = m.node(gemm).attributes;
        const Value& result = *b.root().output();
        Value* bias = m.node(gemm).input(2);
        if (!m[gemm]->sole_user() || flags.integer("transA", 0) != 0 || flags.real("alpha", 1) != 1 ||
            flags.real("beta", 1) != 1)
          return {};
        if (m[x]->rank() < 2 || m[rows]->rank() != 2 || m[rows]->dim(1) != m[x]->dim(-1) ||
            (bias && bias->rank() != 1))
          return {};
        Shape expected = *m[x]->shape;
        expected.back() = m[gemm]->dim(1);
        const bool is_transposed = flags.integer("transB", 0) != 0;
        if (result.shape != expected || (is_transposed && !b.may_rewrite(m[weights]))) return {};
        Value* product = b.op("MatMul", {m[x], is_transposed ? b.transpose(m[weights], {1, 0}) : m[weights]});
        return bias ? b.op("Add", {product, bias}) : product;
      });
}

Rule matmul_add_as_gemm() {
  const Var x{"x"}, weights{"weights"}, bias{"bias"}, product{"product"};
  return Rule("matmul-add-as-gemm", "A product of two matrices plus a constant is a Gemm")
      .match(op("MatMul", {x, weights}).as(product) + bias)
      .replace([=](const Match& m, Builder& b) -> Replacement {
        const bool fits = m[x]->rank() == 2 && m[weights]->rank() == 2 && m[bias]->is_constant() &&
                          broadcasts_into(*m[bias], *m[product]);
        return fits && is_float(m[x]->dtype) ? b.op("Gemm", {m[x], m[weights], m[bias]}) : nullptr;
      });
}

}  // namespace

RuleSet linear_rules() {
  return {
      fold_channel_map("fold-batch-norm",
                       "BatchNormalization goes into the weights of the Conv or Gemm before it",
                       {"BatchNormalization"}),
      fold_channel_map("fold-scale",
                       "A constant factor per channel goes into the weights of the Conv or Gemm before it",
                       {"Mul", "Div"}),
      fold_channel_map("fold-bias",
                       "A constant term per channel goes into the bias of the Conv or Gemm before it",
                       {"Add", "Sub"}),
      fold_pad(),
      unflatten_gemm(),
      matmul_add_as_gemm(),
  };
}

}  // namespace skewline
