#include "rewrite/equivalences/spellings.h"

#include "rewrite/rules.h"

namespace skewline {
namespace {

constexpr std::string_view kUnspelledView = "skewline.View";

bool is_weight_within(const Value* value, int steps) {
  if (value->is_constant()) return true;
  const Node* node = value->producer();
  return node && steps > 0 && is_deterministic(*node) &&
         std::ranges::all_of(node->operands(),
                             [&](const Value* operand) { return is_weight_within(operand, steps - 1); });
}

}  // namespace

Rule spell_out(std::string_view type, Replacement (*rewrite)(Node&, Builder&)) {
  return Rule("spell-out-" + std::string(type), "").on({type}).replace(Rule::OnNode(rewrite));
}

Value* view(Value* x, const Shape& shape, Builder& b) {
  const Type wanted{x->dtype, shape};
  Value* result = view_as(x, wanted, b);
  if (!result) result = b.node({.type = std::string(kUnspelledView), .opaque = true}, {x}).output();
  if (result != x) static_cast<Type&>(*result) = wanted;
  return result;
}

bool is_view(const Node& node) { return has_trait(node, Trait::View) || node.type == kUnspelledView; }

Value* transposed(Value* x, const Ints& order, Builder& b) {
  return std::ranges::is_sorted(order) ? x : b.transpose(x, order);
}

Value* float_tensor(DType dtype, Sizes shape, const std::vector<double>& numbers, Builder& b) {
  if (dtype == DType::Float64) return b.constant(Tensor::of(std::move(shape), numbers));
  Value* floats =
      b.constant(Tensor::of(std::move(shape), std::vector<float>(numbers.begin(), numbers.end())));
  return dtype == DType::Float32 ? floats : b.op("Cast", {floats}, {{"to", static_cast<int64_t>(dtype)}});
}

bool is_weight(const Value* value) {
  constexpr int kMostSteps = 6;
  return is_weight_within(value, kMostSteps);
}

}  // namespace skewline
