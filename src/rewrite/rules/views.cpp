#include "rewrite/rules/views.h"

#include "rewrite/rules.h"

namespace skewline {
namespace {

/// The axes of size 1 that `longer` has over `shorter`, if that is all that differs.
std::optional<Ints> added_unit_axes(const Shape& shorter, const Shape& longer) {
  Ints added;
  size_t matched = 0;
  for (size_t axis = 0; axis < longer.size(); ++axis) {
    if (matched < shorter.size() && longer[axis] == shorter[matched])
      ++matched;
    else if (longer[axis] == 1)
      added.push_back(static_cast<int64_t>(axis));
    else
      return std::nullopt;
  }
  return matched == shorter.size() ? std::optional(added) : std::nullopt;
}

/// Whether the Reshape that makes `wanted` already leaves this axis to be inferred.
bool is_inferred_already(const Node& root, const Type& wanted, size_t axis) {
  if (!root.is("Reshape") || &wanted != root.output()) return false;
  const auto& target = root.input(1)->elements;
  return target && (*target)[axis] == -1;
}

/// A constant target for Reshape, in which 0 keeps a size and -1 infers one.
std::optional<Ints> constant_target(const Type& x, const Type& wanted, const Node& root) {
  Ints target;
  std::optional<size_t> inferred;
  bool keeps_a_symbol = false;
  for (int axis = 0; axis < wanted.rank(); ++axis) {
    const Dim& size = wanted.dim(axis);
    if (size.is_constant() && size != 0) {
      target.push_back(size.value());
    } else if (axis < x.rank() && x.dim(axis) == size) {
      target.push_back(0);
      keeps_a_symbol = true;
    } else if (!inferred) {
      target.push_back(-1);
      inferred = axis;
    } else {
      return std::nullopt;
    }
  }
  // Beside a size that turns out to be 0, -1 is an error, which an empty batch must not newly meet.
  if (inferred && keeps_a_symbol && !is_inferred_already(root, wanted, *inferred)) return std::nullopt;
  return target;
}

/// Reshape(x, target) for a computed target that was meant for another view of x.
Value* reuse_target(const Node& reshape, const Value& bypassed, Value* x, Builder& b) {
  Value* target = reshape.input(1);
  if (reshape.attributes.integer("allowzero", 0) != 0) return b.like(reshape, {x, target});
  if (!target->elements) return nullptr;
  const Shape& sizes = *target->elements;
  const auto copies_alike = [&](int axis) {
    return axis < std::min(x->rank(), bypassed.rank()) && x->dim(axis) == bypassed.dim(axis);
  };
  bool is_safe = true;
  for (int axis = 0; axis < std::ssize(sizes); ++axis)
    is_safe = is_safe && (sizes[axis].differs_from(0) || copies_alike(axis));
  if (is_safe) return b.like(reshape, {x, target});
  const bool is_literal = reshape.output()->shape == sizes;
  return is_literal && b.opset() >= 14 ? b.op("Reshape", {x, target}, {{"allowzero", int64_t{1}}}) : nullptr;
}

Rule merge_views() {
  return Rule("merge-views",
              "A chain of Reshape, Flatten, Squeeze, Unsqueeze and Identity is one view or none")
      .on(Trait::View)
      .replace([](Node& node, Builder& b) -> Replacement {
        Node* earlier = b.producer(node.input(0));
        if (!earlier || !has_trait(*earlier, Trait::View)) return {};
        Value* x = earlier->input(0);
        b.keep_after(*earlier);
        if (Value* view = view_as(x, *node.output(), b)) return view;
        return node.is("Reshape") ? reuse_target(node, *earlier->output(), x, b) : nullptr;
      });
}

}  // namespace

Value* view_as(Value* x, const Type& wanted, Builder& b) {
  if (!wanted.shape) return nullptr;
  if (x->has_shape_of(wanted)) return x;
  if (const auto target = constant_target(*x, wanted, b.root())) return b.reshape(x, *target);
  if (const auto sizes = wanted.sizes(); sizes && b.opset() >= 14) {
    return b.op("Reshape", {x, b.integers(*sizes)}, {{"allowzero", int64_t{1}}});
  }
  if (!x->shape) return nullptr;
  Value* view = change_unit_axes(x, *wanted.shape, b);
  return view ? view : flatten_to(x, *wanted.shape, b);
}

Value* change_unit_axes(Value* x, const Shape& shape, Builder& b) {
  if (*x->shape == shape) return x;
  if (const auto axes = added_unit_axes(*x->shape, shape)) return b.unsqueeze(x, *axes);
  const auto axes = added_unit_axes(shape, *x->shape);
  return axes ? b.squeeze(x, *axes) : nullptr;
}

Value* flatten_to(Value* x, const Shape& shape, Builder& b) {
  if (shape.size() != 2 || (b.opset() < 9 && x->dtype != DType::Float32)) return nullptr;
  const std::span<const Dim> sizes = *x->shape;
  for (int64_t axis = 0; axis <= x->rank(); ++axis) {
    if (product(sizes.first(axis)) == shape[0] && product(sizes.subspan(axis)) == shape[1])
      return b.op("Flatten", {x}, {{"axis", axis}});
  }
  return nullptr;
}

RuleSet view_rules() { return {merge_views()}; }

}  // namespace skewline
