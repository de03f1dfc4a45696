#include "ops/shapes/resize.h"

#include <cmath>

#include "base/limits.h"
#include "base/text.h"
#include "ir/elements.h"
#include "ops/axes.h"
#include "ops/windows.h"

namespace skewline {
namespace {

constexpr int kFirstWithSizes = 11;
constexpr size_t kSizesSlot = 3;

Dim whole_size(double size) {
  return size <= limits::kTensorElements ? Dim(static_cast<int64_t>(size)) : Dim::unknown();
}

/// The product is rounded to float32 first, so 10 times 0.7 is the 7 that the exporter meant. Whole scales
/// and their reciprocals that are exact in binary need no rounding, which lets them apply to symbols too.
Dim scaled_size(const Dim& input, double scale) {
  if (!(scale > 0 && scale <= limits::kTensorElements)) fail("a scale of {} is not valid", scale);
  if (scale == std::floor(scale)) return input * static_cast<int64_t>(scale);
  if (int exponent = 0; std::frexp(scale, &exponent) == 0.5 && 1 / scale <= limits::kTensorElements)
    return Dim::floor_divide(input, static_cast<int64_t>(1 / scale));
  if (!input.is_constant()) return Dim::unknown();
  return whole_size(static_cast<float>(static_cast<double>(input.value()) * scale));
}

std::optional<std::vector<double>> given_scales(const OpView& op) {
  if (const auto* listed = op.node.attributes.find<std::vector<float>>("scales"))
    return std::vector<double>(listed->begin(), listed->end());
  const size_t slot = op.node.version < kFirstWithSizes ? 1 : 2;
  if (!op.has(slot)) fail("it has neither scales nor sizes");
  return op[slot].tensor ? numbers_of(op[slot].tensor) : std::nullopt;
}

void apply_scales(const OpView& op, const Ints& listed, std::vector<ResizeAxis>& axes) {
  const auto scales = given_scales(op);
  if (!scales) return;
  if (scales->size() != listed.size()) fail("it has {} scales for {} axes", scales->size(), listed.size());
  for (size_t index = 0; index < listed.size(); ++index) {
    ResizeAxis& axis = axes[listed[index]];
    axis.stretched = (*scales)[index];
    axis.output = scaled_size(op[0].dim(listed[index]), axis.stretched);
  }
}

/// Gives every listed axis the scale of the one that is stretched least, or most.
void keep_aspect_ratio(const Shape& input, const Ints& listed, bool takes_least,
                       std::vector<ResizeAxis>& axes) {
  const bool is_known = std::ranges::all_of(listed, [&](int64_t axis) {
    return input[axis].is_constant() && input[axis] != 0 && axes[axis].output.is_constant();
  });
  const auto signed_scale = [&](int64_t axis) {
    return axes[axis].stretched / axes[axis].original * (takes_least ? 1 : -1);
  };
  const ResizeAxis lead = is_known ? axes[std::ranges::min(listed, {}, signed_scale)] : ResizeAxis();
  for (const int64_t axis : listed) {
    const double size = is_known ? static_cast<double>(input[axis].value()) : 0;
    axes[axis] = {is_known ? whole_size(size * lead.stretched / lead.original + 0.5) : Dim::unknown(),
                  lead.stretched, lead.original, axes[axis].listed_at};
  }
}

void apply_sizes(const OpView& op, const Ints& listed, std::vector<ResizeAxis>& axes) {
  const auto sizes = op.dims("", kSizesSlot);
  if (!sizes) return;
  if (sizes->size() != listed.size()) fail("it has {} sizes for {} axes", sizes->size(), listed.size());
  for (size_t index = 0; index < listed.size(); ++index) {
    ResizeAxis& axis = axes[listed[index]];
    const Dim& input = op[0].dim(listed[index]);
    axis.output = (*sizes)[index];
    if (!input.is_constant() || !axis.output.is_constant()) continue;
    if (input == 0 && axis.output != 0) fail("an empty axis cannot get the size {}", axis.output.value());
    axis.stretched = static_cast<double>(axis.output.value());
    axis.original = static_cast<double>(input.value());
  }
  const std::string policy = op.node.attributes.string("keep_aspect_ratio_policy", "stretch");
  if (policy == "stretch" || listed.empty()) return;
  if (policy != "not_larger" && policy != "not_smaller")
    fail("keep_aspect_ratio_policy '{}' is not known", policy);
  keep_aspect_ratio(*op[0].shape, listed, policy == "not_larger", axes);
}

void resize(const OpView& op, std::span<Facts> out) {
  out[0].dtype = op[0].dtype;
  if (!op[0].shape) return;
  out[0].shape.emplace();
  for (const ResizeAxis& axis : resize_axes(op)) out[0].shape->push_back(axis.output);
}

void grid_sample(const OpView& op, std::span<Facts> out) {
  const Facts& data = op[0];
  const Facts& grid = op[1];
  out[0].dtype = data.dtype;
  if (!data.shape || !grid.shape) return;
  if (data.rank() < 3 || grid.rank() != data.rank() || grid.dim(0).differs_from(data.dim(0)) ||
      grid.dim(-1).differs_from(data.rank() - 2))
    fail("the grid {} does not fit {}", grid.to_string(), data.to_string());
  const int channel_axis = op.node.is(kChannelsLastGridSample) ? data.rank() - 1 : 1;
  out[0].shape = {data.dim(0)};
  out[0].shape->insert(out[0].shape->end(), grid.shape->begin() + 1, grid.shape->end() - 1);
  out[0].shape->insert(out[0].shape->begin() + channel_axis, data.dim(channel_axis));
}

}  // namespace

std::vector<ResizeAxis> resize_axes(const OpView& op) {
  const int rank = op[0].rank();
  Ints listed = op.node.attributes.integers("axes", axes_between(0, rank));
  axis_mask(listed, rank);
  std::vector<ResizeAxis> axes;
  for (const Dim& size : *op[0].shape) axes.push_back({size});
  for (int64_t index = 0; int64_t& axis : listed) {
    axis = resolve_axis(axis, rank);
    axes[axis] = {.output = Dim::unknown(), .listed_at = index++};
  }
  // Exporters write an empty list for the one of the two that they do not use.
  const bool has_sizes = op.has(kSizesSlot) && op[kSizesSlot].shape != Shape{0};
  (has_sizes ? apply_sizes : apply_scales)(op, listed, axes);
  return axes;
}

std::vector<OpInfo> resize_ops() {
  return {{"Resize", resize, Trait::None, slots(1, 2, 3)},
          {"Upsample", resize, Trait::None, slots(1)},
          {"GridSample", grid_sample},
          {kChannelsLastGridSample, grid_sample}};
}

}  // namespace skewline
