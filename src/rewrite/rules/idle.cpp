#include <cmath>

#include "ir/dtype.h"
#include "ir/elements.h"
#include "ops/axes.h"
#include "rewrite/rules.h"

namespace skewline {
namespace {

/// A rule for operators that return their first input when `is_idle`.
Rule drop(std::string name, std::string summary, const std::vector<std::string_view>& types,
          bool (*is_idle)(const Node&)) {
  return Rule(std::move(name), std::move(summary))
      .on(types)
      .replace([=](Node& node, Builder&) -> Replacement { return is_idle(node) ? node.input(0) : nullptr; });
}

bool keeps_shape(const Node& node) {
  return node.is("Identity") || node.output()->has_shape_of(*node.input(0));
}
bool keeps_type(const Node& node) {
  return node.input(0)->is_tensor() && node.input(0)->dtype == node.output()->dtype;
}
bool has_one_operand(const Node& node) {
  return node.is("Split") ? node.output_count() == 1 : node.inputs().size() == 1;
}

bool keeps_order(const Node& node) {
  const auto order = permutation_of(OpView(node));
  return order && std::ranges::is_sorted(*order);
}

bool takes_everything(const Node& node) {
  const auto ranges = slice_ranges(OpView(node));
  return ranges && keeps_shape(node) &&
         std::ranges::all_of(*ranges, [](const SliceRange& r) { return r.step == 1 || r.count == 1; });
}

bool pads_nothing(const Node& node) {
  const auto amounts = OpView(node).dims("pads", 1);
  return amounts && std::ranges::all_of(*amounts, [](const Dim& amount) { return amount == 0; });
}

/// The number that fills a constant.
std::optional<double> uniform_number(const Value& value) {
  constexpr int64_t kMaxScanned = 1 << 16;
  if (!value.is_constant() || value.tensor.size() == 0 || value.tensor.size() > kMaxScanned)
    return std::nullopt;
  const Tensor first = Tensor::view(value.dtype, {}, value.tensor.bytes().data());
  const size_t width = element_size(value.dtype);
  const auto bytes = value.tensor.bytes();
  return std::equal(bytes.begin() + static_cast<int64_t>(width), bytes.end(), bytes.begin())
             ? single_number(first)
             : std::nullopt;
}

using IsNeutral = bool (*)(const Node& node, size_t slot, double number);

Rule::OnNode drop_operand(IsNeutral is_neutral) {
  return [=](Node& node, Builder&) -> Replacement {
    for (const size_t slot : {1, 0}) {
      Value* other = node.input(1 - slot);
      const auto number = uniform_number(*node.input(slot));
      if (number && is_neutral(node, slot, *number) && broadcasts_into(*node.input(slot), *other))
        return other;
    }
    return {};
  };
}

bool is_exactly_neutral(const Node& node, size_t slot, double number) {
  // -0 + 0 is 0, so for floats only adding -0, or taking 0 away, changes nothing.
  const bool has_signed_zero = !is_integer(node.input(slot)->dtype);
  if (node.is("Add")) return number == 0 && (!has_signed_zero || std::signbit(number));
  if (node.is("Sub")) return slot == 1 && number == 0 && !std::signbit(number);
  if (node.is("Or") || node.is("Xor")) return number == 0;
  return number == 1 && (slot == 1 || node.is("Mul") || node.is("And"));
}

Rule drop_neutral_operand() {
  return Rule("drop-neutral-operand", "x * 1, x / 1, x - 0, x and true, and the like are x")
      .on({"Add", "Sub", "Mul", "Div", "Pow", "And", "Or", "Xor"})
      .replace(drop_operand(is_exactly_neutral));
}

Rule drop_added_zero() {
  return Rule("drop-added-zero", "x + 0 is x, although it turns -0 into 0")
      .on({"Add"})
      .needs_fast_math()
      .replace(drop_operand([](const Node&, size_t, double number) { return number == 0; }));
}

Rule choose_known_side() {
  return Rule("choose-known-side", "A Where on a uniform constant is the side that it chooses")
      .on({"Where"})
      .replace([](Node& node, Builder&) -> Replacement {
        const auto condition = uniform_number(*node.input(0));
        Value* side = condition ? node.input(*condition != 0 ? 1 : 2) : nullptr;
        return side && side->has_shape_of(*node.output()) ? side : nullptr;
      });
}

Rule swap_sides() {
  const Var condition{"condition"}, a{"a"}, c{"c"};
  return Rule("swap-sides", "A Where on a Not is a Where with its sides swapped")
      .match(op("Where", {op("Not", {condition}), a, c}))
      .replace([=](const Match& m, Builder& b) { return b.op("Where", {m[condition], m[c], m[a]}); });
}

Rule merge_choices() {
  return Rule("merge-choices", "A Where takes from a Where on the same condition the side that can be chosen")
      .on({"Where"})
      .replace([](Node& node, Builder& b) -> Replacement {
        for (const size_t side : {1, 2}) {
          const Node* inner = b.producer(node.input(side), "Where");
          if (!inner || inner->input(0) != node.input(0)) continue;
          std::vector<Value*> inputs = node.inputs();
          inputs[side] = inner->input(side);
          // The side that goes may have been what gave the result its shape.
          Value* merged = b.like(node, inputs);
          return merged->has_shape_of(*node.output()) ? merged : nullptr;
        }
        return {};
      });
}

Rule cancel_inverses() {
  const Var x{"x"};
  return Rule("cancel-inverses", "Neg(Neg(x)) and Not(Not(x)) are x")
      .match(either({op("Neg", {op("Neg", {x})}), op("Not", {op("Not", {x})})}))
      .even_if_shared()
      .replace([=](const Match& m, Builder&) { return m[x]; });
}

}  // namespace

RuleSet idle_rules() {
  return {
      drop("drop-idle-view", "Identity, and a view, Expand or Tile that keeps the shape, is its input",
           {"Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Expand", "Tile"}, keeps_shape),
      drop("drop-idle-cast", "A Cast to the same type is its input", {"Cast", "CastLike"}, keeps_type),
      drop("drop-idle-transpose", "A Transpose that moves no axis is its input", {"Transpose"}, keeps_order),
      drop("drop-idle-slice", "A Slice that takes everything in order is its input", {"Slice"},
           takes_everything),
      drop("drop-idle-pad", "A Pad of nothing is its input", {"Pad"}, pads_nothing),
      drop("drop-idle-dropout", "A Dropout that is not training is its input", {"Dropout"}, is_deterministic),
      drop("drop-lone-operand", "A Concat, Sum, Min, Max or Mean of one, and a Split into one, is its input",
           {"Concat", "Sum", "Min", "Max", "Mean", "Split"}, has_one_operand),
      drop_neutral_operand(),
      drop_added_zero(),
      choose_known_side(),
      cancel_inverses(),
      swap_sides(),
      merge_choices(),
  };
}

}  // namespace skewline
