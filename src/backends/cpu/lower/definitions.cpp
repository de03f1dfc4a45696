#include "backends/cpu/lower/definitions.h"

namespace skewline::cpu {

bool Lowering::applies_to(const Node& node) const {
  return !node.opaque && node.domain == domain &&
         (types.empty() || std::ranges::count(types, node.type) > 0) && accepts(node);
}

Rule rule_of(const Lowering& lowering) {
  Rule rule(lowering.name, "");
  // A rule can name only standard operators.
  if (lowering.domain.empty()) rule.on(lowering.types);
  return rule.replace([lowering](Node& node, Builder& b) {
    return lowering.applies_to(node) ? lowering.rewrite(node, b) : Replacement();
  });
}

bool has_one_type(const Node& node) {
  return std::ranges::all_of(node.operands(),
                             [&](const Value* operand) { return operand->dtype == node.input(0)->dtype; });
}

Value* cast(Value* x, DType dtype, Builder& b) {
  return x->dtype == dtype ? x : b.op("Cast", {x}, {{"to", static_cast<int64_t>(dtype)}});
}

Value* size_of(Value* x, int64_t first, int64_t end, Builder& b) {
  // A constant leaves `x` with one reader fewer, which lets it fuse.
  if (const Dim size = product(std::span(x->shape.value()).subspan(first, end - first)); size.is_constant())
    return b.integers({size.value()});
  Value* sizes = b.op("Shape", {x}, {{"start", first}, {"end", end}});
  return end - first == 1 ? sizes : b.reduce("ReduceProd", sizes, {0}, true);
}

Value* count_up_to(Value* end, Builder& b) {
  return b.op("Range", {b.scalar(DType::Int64, 0), b.squeeze(end, {0}), b.scalar(DType::Int64, 1)});
}

Value* reshaped(Value* x, const std::vector<Value*>& sizes, Builder& b) {
  Value* target = sizes.empty() ? b.integers({}) : b.op("Concat", sizes, {{"axis", int64_t{0}}});
  return b.op("Reshape", {x, target}, {{"allowzero", int64_t{1}}});
}

}  // namespace skewline::cpu
