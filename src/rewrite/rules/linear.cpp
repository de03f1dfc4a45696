#include <cmath>

#include "ir/dtype.h"
#include "ir/elements.h"
#include "ops/axes.h"
#include "rewrite/rules.h"

namespace skewline {
namespace {

/// y = x * scale + shift, along the channels of x.
struct ChannelMap {
  std::vector<double> scale;
  std::vector<double> shift;
  bool shift_is_weight = false;

  bool is_finite() const {
    const auto finite = [](double x) { return std::isfinite(static_cast<float>(x)); };
    return std::ranges::all_of(scale, finite) && std::ranges::all_of(shift, finite);
  }
};

/// A constant that, broadcast against `data`, varies along axis 1 alone: its number for each channel.
std::optional<std::vector<double>> per_channel(const Value& operand, const Value& data) {
  if (!operand.is_constant() || !data.dim(1).is_constant() || !broadcasts_into(operand, data))
    return std::nullopt;
  const int64_t channels = data.dim(1).value();
  const int axis = operand.rank() - data.rank() + 1;
  if (operand.tensor.size() != 1 &&
      (axis < 0 || operand.tensor.size() != channels || operand.dim(axis) != channels))
    return std::nullopt;
  auto numbers = numbers_of(operand.tensor);
  if (numbers) numbers->resize(channels, numbers->front());
  return numbers;
}

std::optional<ChannelMap> batch_norm_map(const Node& node) {
  if (node.output_count() != 1 || node.attributes.integer("training_mode", 0) != 0 ||
      node.attributes.integer("spatial", 1) != 1)
    return std::nullopt;
  std::vector<std::vector<double>> parameters;
  for (size_t slot = 1; slot <= 4; ++slot) {
    const Value& parameter = *node.input(slot);
    if (!parameter.is_constant() || parameter.shape != Shape{node.input(0)->dim(1)}) return std::nullopt;
    parameters.push_back(numbers_of(parameter.tensor).value());
  }
  ChannelMap map{parameters[0], parameters[1], node.input(2)->is_initializer};
  for (size_t c = 0; c < map.scale.size(); ++c) {
    map.scale[c] /= std::sqrt(parameters[3][c] + node.attributes.real("epsilon", 1e-5F));
    map.shift[c] -= parameters[2][c] * map.scale[c];
  }
  return map;
}

/// What `node` does to its input at `slot`.
std::optional<ChannelMap> channel_map(const Node& node, size_t slot) {
  if (node.input(slot)->rank() < 2) return std::nullopt;
  if (node.is("BatchNormalization")) return slot == 0 ? batch_norm_map(node) : std::nullopt;
  auto numbers = per_channel(*node.input(1 - slot), *node.input(slot));
  if (!numbers || (slot == 1 && (node.is("Sub") || node.is("Div")))) return std::nullopt;
  for (double& number : *numbers) number = node.is("Sub") ? -number : node.is("Div") ? 1 / number : number;
  if (node.is("Mul") || node.is("Div")) return ChannelMap{*numbers, std::vector<double>(numbers->size(), 0)};
  const Value& term = *node.input(1 - slot);
  return ChannelMap{std::vector<double>(numbers->size(), 1), *numbers,
                    term.is_initializer && term.rank() > 0};
}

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

// Half precision would round the folded weights too coarsely.
bool has_room_for_folding(DType dtype) { return dtype == DType::Float32 || dtype == DType::Float64; }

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
