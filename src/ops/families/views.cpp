#include "base/text.h"
#include "ops/axes.h"
#include "ops/shapes/reshape.h"

namespace skewline {
namespace {

void view_of(const Facts& data, std::optional<Shape> shape, Facts& result) {
  result = {{data.dtype, std::move(shape)}, data.elements};
}

void identity(const OpView& op, std::span<Facts> out) { out[0] = {op[0], op[0].elements}; }

void reshape(const OpView& op, std::span<Facts> out) { view_of(op[0], reshaped(op), out[0]); }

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
