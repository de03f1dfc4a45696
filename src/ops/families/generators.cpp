#include <cmath>

#include "base/limits.h"
#include "base/text.h"
#include "ir/dtype.h"
#include "ir/elements.h"
#include "ops/axes.h"

namespace skewline {
namespace {

void shape(const OpView& op, std::span<Facts> out) {
  out[0] = {{DType::Int64, Shape{Dim::unknown()}}};
  if (!op[0].shape) return;
  const auto [first, end] = listed_axes(op.node, op[0].rank());
  out[0].shape = {end - first};
  out[0].elements.emplace(op[0].shape->begin() + first, op[0].shape->begin() + end);
}

void size(const OpView& op, std::span<Facts> out) {
  out[0] = {{DType::Int64, Shape{}}};
  if (op[0].shape) out[0].elements = {product(*op[0].shape)};
}

void constant_of_shape(const OpView& op, std::span<Facts> out) {
  const auto* fill = op.node.attributes.find<Tensor>("value");
  if (fill && fill->size() != 1) fail("its value has {} elements, not one", fill->size());
  out[0] = {{fill ? fill->dtype() : DType::Float32, op.dims("", 0)}};
  if (!fill || !out[0].shape) return;
  const Dim count = product(*out[0].shape);
  const auto element = Facts::of(*fill).elements;
  if (element && count.is_constant() && count.at_least(0) && count.value() <= Facts::kMaxElements) {
    out[0].elements.emplace(count.value(), element->front());
  }
}

Dim integer_range_length(const Dim& start, const Dim& limit, const Dim& delta) {
  if (!delta.is_constant() || delta.value() == INT64_MIN) return Dim::unknown();
  const Dim distance = delta.value() > 0 ? limit - start : start - limit;
  const int64_t stride = std::abs(delta.value());
  if (Dim(0).at_least(distance)) return 0;
  return distance.at_least(0) ? Dim::floor_divide(distance - 1, stride) + 1 : Dim::unknown();
}

Dim range_length(const OpView& op) {
  const auto scalar = [&](size_t slot) {
    if (const auto& elements = op[slot].elements; elements && elements->size() == 1) return elements->front();
    return Dim::unknown();
  };
  const auto delta = single_number(op[2].tensor);
  if (delta == 0.0 || scalar(2) == 0) fail("its step is 0");
  if (is_index(op[0].dtype)) return integer_range_length(scalar(0), scalar(1), scalar(2));
  const auto start = single_number(op[0].tensor);
  const auto limit = single_number(op[1].tensor);
  if (!start || !limit || !delta) return Dim::unknown();
  // The difference is rounded to the element type first, as ONNX's own inference does.
  const double distance =
      op[0].dtype == DType::Float32 ? static_cast<float>(*limit - *start) : *limit - *start;
  const double length = std::max(std::ceil(distance / *delta), 0.0);
  return length <= limits::kTensorElements ? Dim(static_cast<int64_t>(length)) : Dim::unknown();
}

void range(const OpView& op, std::span<Facts> out) { out[0] = {{op[0].dtype, Shape{range_length(op)}}}; }

void one_hot(const OpView& op, std::span<Facts> out) {
  out[0] = {{op[2].dtype, op[0].shape}};
  if (op[2].shape && product(*op[2].shape).differs_from(2))
    fail("{} is no pair of values", op[2].to_string());
  if (!op[0].shape) return;
  Dim depth = op[1].elements && op[1].elements->size() == 1 ? op[1].elements->front() : Dim::unknown();
  if (const auto given = single_number(op[1].tensor); given && std::abs(*given) <= limits::kTensorElements)
    depth = static_cast<int64_t>(*given);
  const int64_t axis = resolve_axis(op.node.attributes.integer("axis", -1), op[0].rank() + 1);
  out[0].shape->insert(out[0].shape->begin() + axis, depth);
}

void dropout_mask(const OpView& op, std::span<Facts> out) { out[0] = {{DType::Bool, op.dims("", 0)}}; }

}  // namespace

std::vector<OpInfo> generator_ops() {
  return {
      {"Shape", shape, Trait::ReadsShape},
      {"Size", size, Trait::ReadsShape},
      {"ConstantOfShape", constant_of_shape, Trait::None, slots(0)},
      {"Range", range, Trait::None, slots(0, 1, 2)},
      {"OneHot", one_hot, Trait::None, slots(1)},
      {kDropoutMask, dropout_mask, Trait::None, slots(0)},
  };
}

}  // namespace skewline
