#include <numbers>
#include <numeric>

#include "ops/axes.h"
#include "rewrite/rules.h"

namespace skewline {
namespace {

bool is_wide_float(const Value* x) { return x->dtype == DType::Float32 || x->dtype == DType::Float64; }

Replacement spell_out_layer_norm(Node& node, Builder& b) {
  Value* x = node.input(0);
  // Narrower types are normalized in float32.
  if (x->dtype != DType::Float32 || !x->shape) return {};
  const int64_t first = node.attributes.integer("axis", -1);
  Ints axes(first < 0 ? -first : x->rank() - first);
  std::iota(axes.begin(), axes.end(), -std::ssize(axes));
  Value* centred = b.op("Sub", {x, b.reduce("ReduceMean", x, axes, true)});
  Value* variance = b.reduce("ReduceMean", b.op("Mul", {centred, centred}), axes, true);
  Value* spread =
      b.op("Sqrt", {b.op("Add", {variance, b.scalar(x->dtype, node.attributes.real("epsilon", 1e-5F))})});
  Value* scaled = b.op("Mul", {b.op("Div", {centred, spread}), node.input(1)});
  return node.input(2) ? b.op("Add", {scaled, node.input(2)}) : scaled;
}

Replacement spell_out_gelu(Node& node, Builder& b) {
  Value* x = node.input(0);
  if (!is_wide_float(x)) return {};
  const auto times = [&](Value* value, double factor) {
    return b.op("Mul", {value, b.scalar(x->dtype, factor)});
  };
  Value* curve = nullptr;
  if (node.attributes.string("approximate", "none") == "tanh") {
    Value* cubic = b.op("Add", {x, times(b.op("Mul", {b.op("Mul", {x, x}), x}), 0.044715)});
    curve = b.op("Tanh", {times(cubic, std::numbers::sqrt2 * std::numbers::inv_sqrtpi)});
  } else {
    curve = b.op("Erf", {times(x, 1 / std::numbers::sqrt2)});
  }
  return b.op("Mul", {times(x, 0.5), b.op("Add", {curve, b.scalar(x->dtype, 1)})});
}

Replacement spell_out_hard_swish(Node& node, Builder& b) {
  return b.op("Mul",
              {node.input(0), b.op("HardSigmoid", {node.input(0)}, {{"alpha", 1.0F / 6}, {"beta", 0.5F}})});
}

/// Each row of the border is a Slice of its own, since few devices slice backwards.
Replacement spell_out_pad(Node& node, Builder& b) {
  constexpr int64_t kWidestBorder = 32;
  const std::string mode = node.attributes.string("mode", "constant");
  const std::optional<Ints> pads = OpView(node).integers("pads", 1);
  Value* x = node.input(0);
  if ((mode != "reflect" && mode != "edge") || !pads || node.input(3) || std::ssize(*pads) != 2 * x->rank())
    return {};
  const int rank = x->rank();
  for (int axis = 0; axis < rank; ++axis) {
    const int64_t before = (*pads)[axis];
    const int64_t after = (*pads)[axis + rank];
    if (before == 0 && after == 0) continue;
    // A border that is wider than the tensor is reflected more than once.
    const bool fits =
        mode == "edge" || !x->dim(axis).is_constant() || std::max(before, after) < x->dim(axis).value();
    if (std::min(before, after) < 0 || std::max(before, after) > kWidestBorder || !fits) return {};
    const auto row = [&](int64_t index) {
      return b.slice(x, {index}, {index == -1 ? INT64_MAX : index + 1}, {axis});
    };
    const int64_t step = mode == "reflect" ? 1 : 0;
    std::vector<Value*> pieces;
    for (int64_t distance = before; distance > 0; --distance) pieces.push_back(row(step * distance));
    pieces.push_back(x);
    for (int64_t distance = 1; distance <= after; ++distance) pieces.push_back(row(-1 - step * distance));
    x = b.op("Concat", pieces, {{"axis", int64_t{axis}}});
  }
  return x == node.input(0) ? nullptr : x;
}

}  // namespace

RuleSet decomposition_rules() {
  const auto rule = [](std::string_view type, Replacement (*rewrite)(Node&, Builder&)) {
    return Rule("spell-out", "").on({type}).replace(Rule::OnNode(rewrite));
  };
  return {rule("LayerNormalization", spell_out_layer_norm), rule("Gelu", spell_out_gelu),
          rule("HardSwish", spell_out_hard_swish), rule("Pad", spell_out_pad)};
}

}  // namespace skewline
