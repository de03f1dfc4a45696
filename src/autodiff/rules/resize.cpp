// A Resize is a matrix for each axis, and resizing the identity tells which, whatever the attributes.
#include "ops/shapes/resize.h"

#include "autodiff/gradient_rule.h"
#include "base/fail.h"
#include "ir/elements.h"

namespace skewline::train {
namespace {

enum ResizeInput : uint8_t { kRegion = 1, kScales, kSizes };

bool crops(const Backward& g) {
  return g.attributes().string("coordinate_transformation_mode", "") == "tf_crop_and_resize";
}

bool has_sizes(const Backward& g) { return g.x(kSizes) && g.x(kSizes)->shape != Shape{0}; }

bool is_left_alone(const Backward& g, int64_t axis, int64_t listed_at) {
  if (listed_at < 0) return true;
  if (crops(g)) return false;
  if (has_sizes(g)) return g.x()->dim(axis) == g.y()->dim(axis);
  return g.x(kScales)->is_constant() && numbers_of(g.x(kScales)->tensor).value().at(listed_at) == 1;
}

/// Of [inputs, outputs]. The identity is resized as an image of four axes, which every runtime takes in every
/// mode. Its last axis is doubled, since ONNX Runtime ignores the scales of a Resize that keeps the shape.
Term resizing_matrix(const Backward& g, int64_t axis, int64_t listed_at) {
  const Term x = g.x();
  const Term count = sizes_of(x, axis, axis + 1);
  const auto entry = [&](Term list, Term index) { return op("Gather", {list, index}); };
  const auto listed = [&](Term list, double number) { return unsqueeze(list.number(number), {0}); };
  const Term place = x.integers({listed_at});
  std::vector<Term> inputs{unsqueeze(identity_matrix(count, x->dtype), {0, 3}), {}, {}, {}};
  if (crops(g)) {
    const Term region = g.x(kRegion);
    if (!region) fail("it has no region to crop to");
    const Term zero = listed(region, 0);
    const Term one = listed(region, 1);
    const Term end = entry(region, place + sizes_of(region) / x.integers({2}));
    inputs[kRegion] = concat({zero, zero, entry(region, place), zero, one, one, end, one});
  }
  if (has_sizes(g)) {
    inputs[kSizes] = concat({x.integers({1}), count, sizes_of(g.y(), axis, axis + 1), x.integers({2})});
  } else {
    const Term one = listed(g.x(kScales), 1);
    inputs[kScales] = concat({one, one, entry(g.x(kScales), place), one * 2});
  }
  Attributes attributes = g.attributes();
  attributes.erase("axes");
  attributes.erase("extrapolation_value");
  const Term image = op("Resize", inputs, attributes);
  image->shape = Shape{1, x->dim(axis), g.y()->dim(axis), 2};
  return reduce("ReduceMean", image, {0, 3}, false);
}

void resize(Backward& g) {
  if (has_sizes(g) && g.attributes().string("keep_aspect_ratio_policy", "stretch") != "stretch")
    fail("there is no rule for its keep_aspect_ratio_policy");
  const std::vector<ResizeAxis> axes = resize_axes(OpView(g.node()));
  const int64_t last = g.x()->rank() - 1;
  Term gradient = g.dy();
  for (int64_t axis = last; axis >= 0; --axis) {
    if (is_left_alone(g, axis, axes[axis].listed_at)) continue;
    const Term back = transpose(resizing_matrix(g, axis, axes[axis].listed_at));
    Ints swapped = axes_between(0, last + 1);
    std::swap(swapped[axis], swapped[last]);
    gradient = transpose(op("MatMul", {transpose(gradient, swapped), back}), swapped);
  }
  g.give(0, gradient);
}

}  // namespace

std::vector<GradientRule> resize_gradients() { return {{{"Resize"}, 1, resize}}; }

}  // namespace skewline::train
