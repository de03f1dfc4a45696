#include "base/text.h"
#include "ops/axes.h"

namespace skewline {
namespace {

void view_of(const Facts& data, std::optional<Shape> shape, Facts& result) {
  result = {{data.dtype, std::move(shape)}, data.elements};
}

void identity(const OpView& op, std::span<Facts> out) { out[0] = {op[0], op[0].elements}; }

/// The size of axis `open` of `target` that makes it hold as many elements as `source`.
Dim remaining_size(Shape source, const Shape& target, size_t open) {
  Dim divisor = 1;
  for (size_t axis = 0; axis < target.size(); ++axis) {
    if (axis == open) continue;
    if (target[axis] == 0) fail("-1 in shape {} is ambiguous, since another size is 0", to_string(target));
    // Sums cancel only as wholes, so equal sizes go first.
    const auto twin = std::ranges::find(source, target[axis]);
    if (twin != source.end())
      source.erase(twin);
    else
      divisor = divisor * target[axis];
  }
  const Dim total = product(source);
  if (const auto exact = Dim::divide_exactly(total, divisor)) return *exact;
  return divisor.is_constant() && total.at_least(0) ? Dim::floor_divide(total, divisor.value())
                                                    : Dim::unknown();
}

void reshape(const OpView& op, std::span<Facts> out) {
  const Facts& data = op[0];
  std::optional<Shape> target = op.dims("", 1);
  if (!target) {
    view_of(data, std::nullopt, out[0]);
    return;
  }
  const Shape asked = *target;
  const bool zero_copies = op.node.attributes.integer("allowzero", 0) == 0;
  std::optional<size_t> open;
  for (size_t axis = 0; axis < target->size(); ++axis) {
    Dim& size = (*target)[axis];
    if (size == -1 && !open) {
      open = axis;
    } else if (size == 0 && zero_copies) {
      if (data.shape && axis >= data.shape->size())
        fail("shape {} copies an axis that {} lacks", to_string(asked), data.to_string());
      size = data.shape ? (*data.shape)[axis] : Dim::unknown();
    } else if (!size.at_least(0)) {
      if (size.is_constant()) fail("{} is not a shape", to_string(asked));
      size = Dim::unknown();
    }
  }
  if (open) (*target)[*open] = data.shape ? remaining_size(*data.shape, *target, *open) : Dim::unknown();
  if (data.shape) {
    const Dim before = product(*data.shape);
    const Dim after = product(*target);
    if (before.is_constant() && after.is_constant() && before != after) {
      fail("{} cannot take the shape {}", data.to_string(), to_string(asked));
    }
  }
  view_of(data, std::move(target), out[0]);
}

void flatten(const OpView& op, std::span<Facts> out) {
  Shape shape{Dim::unknown(), Dim::unknown()};
  if (const auto& source = op[0].shape) {
    int64_t axis = op.node.attributes.integer("axis", 1);
    if (axis != op[0].rank()) axis = resolve_axis(axis, op[0].rank());
    shape = {product(std::span(*source).first(axis)), product(std::span(*source).subspan(axis))};
  }
  view_of(op[0], std::move(shape), out[0]);
}

std::optional<Shape> squeezed(const OpView& op) {
  const auto axes = op.integers("axes", 1);
  if (!axes || !op[0].shape) return std::nullopt;
  const std::vector<bool> listed = axis_mask(*axes, op[0].rank());
  Shape shape;
  for (int axis = 0; axis < op[0].rank(); ++axis) {
    const Dim& size = op[0].dim(axis);
    if (axes->empty() && !size.is_constant()) return std::nullopt;
    if (listed[axis] && size.differs_from(1)) fail("axis {} of {} is not of size 1", axis, op[0].to_string());
    if (axes->empty() ? size != 1 : !listed[axis]) shape.push_back(size);
  }
  return shape;
}

std::optional<Shape> unsqueezed(const OpView& op) {
  const auto axes = op.integers("axes", 1);
  if (!axes || !op[0].shape) return std::nullopt;
  Shape shape;
  int next = 0;
  for (const bool added : axis_mask(*axes, op[0].rank() + std::ssize(*axes)))
    shape.push_back(added ? 1 : op[0].dim(next++));
  return shape;
}

void squeeze(const OpView& op, std::span<Facts> out) { view_of(op[0], squeezed(op), out[0]); }
void unsqueeze(const OpView& op, std::span<Facts> out) { view_of(op[0], unsqueezed(op), out[0]); }

}  // namespace

std::vector<OpInfo> view_ops() {
  return {
      {"Identity", identity, Trait::View},
      {"Reshape", reshape, Trait::View, slots(1)},
      {"Flatten", flatten, Trait::View},
      {"Squeeze", squeeze, Trait::View, slots(1)},
      {"Unsqueeze", unsqueeze, Trait::View, slots(1)},
  };
}

}  // namespace skewline
