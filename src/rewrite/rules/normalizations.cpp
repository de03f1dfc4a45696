#include "ir/elements.h"
#include "ops/axes.h"
#include "rewrite/rules.h"

namespace skewline {
namespace {

constexpr Var x{"x"}, epsilon{"epsilon"}, variance{"variance"};

Pattern mean_square(const Pattern& of) {
  return op("ReduceMean", {either({op("Pow", {of, 2}), of * of})}).as(variance);
}

Pattern divided_by_root(const Pattern& numerator, const Pattern& radicand) {
  const Pattern root = op("Sqrt", {radicand + scalar(epsilon)});
  return either({numerator / root, numerator * either({1 / root, op("Reciprocal", {root})})});
}

/// The first axis, counted from the end, of a reduction over the last axes that keeps them.
std::optional<int64_t> trailing_axes(const Node& reduction) {
  const auto reduced = reduced_axes(OpView(reduction));
  if (!reduced || reduction.attributes.integer("keepdims", 1) == 0 ||
      !std::is_sorted(reduced->begin(), reduced->end()))
    return std::nullopt;
  const int64_t count = std::ranges::count(*reduced, true);
  return count > 0 ? std::optional(-count) : std::nullopt;
}

/// The shape that the scale and the bias of a norm have.
std::optional<Sizes> normalized_sizes(const Value& data, int64_t axis) {
  return data.shape ? constants_of(std::span(*data.shape).last(-axis)) : std::nullopt;
}

Value* unit_norm(std::string_view type, const Match& m, std::optional<int64_t> axis, Builder& b) {
  // The fused operators keep their statistics in float32.
  const auto sizes = axis && m[x]->dtype == DType::Float32 ? normalized_sizes(*m[x], *axis) : std::nullopt;
  if (!sizes) return nullptr;
  Tensor ones(DType::Float32, *sizes);
  std::ranges::fill(ones.mutable_data<float>(), 1.0F);
  const auto small = static_cast<float>(single_number(m[epsilon]->tensor).value());
  return b.op(type, {m[x], b.constant(ones)}, {{"axis", *axis}, {"epsilon", small}});
}

Rule recognize_layer_norm() {
  const Var mean{"mean"}, centred{"centred"};
  const Pattern deviation = (x - op("ReduceMean", {x}).as(mean)).as(centred);
  return Rule("recognize-layer-norm",
              "(x - mean) / sqrt(variance + epsilon) over the last axes is LayerNormalization")
      .match(divided_by_root(deviation, mean_square(centred)))
      .since_opset(17)
      .replace([=](const Match& m, Builder& b) {
        const auto axis = trailing_axes(m.node(mean));
        return axis == trailing_axes(m.node(variance)) ? unit_norm("LayerNormalization", m, axis, b)
                                                       : nullptr;
      });
}

Rule recognize_rms_norm() {
  return Rule("recognize-rms-norm", "x / sqrt(mean(x * x) + epsilon) over the last axes is RMSNormalization")
      .match(divided_by_root(x, mean_square(x)))
      .since_opset(23)
      .replace([](const Match& m, Builder& b) {
        return unit_norm("RMSNormalization", m, trailing_axes(m.node(variance)), b);
      });
}

bool is_all_ones(const Value& value) {
  const auto numbers = value.is_constant() ? numbers_of(value.tensor) : std::nullopt;
  return numbers && std::ranges::all_of(*numbers, [](double number) { return number == 1; });
}

Rule absorb_into_norm() {
  const Var norm{"norm"}, operand{"operand"};
  const Pattern layer_norm = op("LayerNormalization", {}).as(norm);
  return Rule("absorb-into-norm", "The Mul and the Add after a norm are its scale and its bias")
      .match(
          either({layer_norm * operand, op("RMSNormalization", {}).as(norm) * operand, layer_norm + operand}))
      .replace([=](const Match& m, Builder& b) -> Replacement {
        const Node& node = m.node(norm);
        Value* data = node.input(0);
        if (node.input(2) || !data->shape || m[operand]->dtype != data->dtype || m[operand] == m[norm])
          return {};
        const int64_t axis = resolve_axis(node.attributes.integer("axis", -1), data->rank());
        const Shape normalized(data->shape->begin() + axis, data->shape->end());
        if (m[operand]->shape != normalized) return {};
        if (b.root().is("Add")) return b.like(node, {data, node.input(1), m[operand]});
        return is_all_ones(*node.input(1)) ? b.like(node, {data, m[operand]}) : nullptr;
      });
}

}  // namespace

RuleSet normalization_rules() { return {recognize_layer_norm(), recognize_rms_norm(), absorb_into_norm()}; }

}  // namespace skewline
