#include "ops/axes.h"
#include "rewrite/equivalences/spellings.h"
#include "rewrite/rules.h"

namespace skewline {
namespace {

/// `x` over the root of its mean square along the axes from `first` on, perhaps after its mean is taken away.
Value* normalized(Value* x, int64_t first, bool centres, Builder& b) {
  const Ints axes = axes_between(resolve_axis(first, x->rank()) - x->rank(), 0);
  if (centres) x = b.op("Sub", {x, b.reduce("ReduceMean", x, axes, true)});
  Value* variance = b.reduce("ReduceMean", b.op("Mul", {x, x}), axes, true);
  Value* epsilon = b.scalar(x->dtype, b.root().attributes.real("epsilon", 1e-5F));
  return b.op("Div", {x, b.op("Sqrt", {b.op("Add", {variance, epsilon})})});
}

// Narrower types are normalized in float32.
bool can_spell_out_norm(const Node& node) {
  return std::ranges::all_of(node.operands(), [](const Value* operand) {
    return operand->dtype == DType::Float32 && operand->shape;
  });
}

Replacement spell_out_layer_norm(Node& node, Builder& b) {
  if (!can_spell_out_norm(node)) return {};
  Value* unit =
      normalized(node.input(0), node.attributes.integer("axis", -1), node.is("LayerNormalization"), b);
  Value* scaled = b.op("Mul", {unit, node.input(1)});
  return node.input(2) ? b.op("Add", {scaled, node.input(2)}) : scaled;
}

Replacement spell_out_instance_norm(Node& node, Builder& b) {
  Value* x = node.input(0);
  if (!can_spell_out_norm(node) || x->rank() < 3) return {};
  Shape per_channel(x->rank() - 1, 1);
  per_channel.front() = x->dim(1);
  return b.op("Add", {b.op("Mul", {normalized(x, 2, true, b), view(node.input(1), per_channel, b)}),
                      view(node.input(2), per_channel, b)});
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
  return {spell_out("LayerNormalization", spell_out_layer_norm),
          spell_out("RMSNormalization", spell_out_layer_norm),
          spell_out("InstanceNormalization", spell_out_instance_norm), spell_out("Pad", spell_out_pad)};
}

}  // namespace skewline
