// Operators that read windows and regions of an image, or write them back.
#include "ops/families/sampling.h"

#include "base/text.h"
#include "ops/families/arity.h"

namespace skewline {
namespace {

Dim taps_of(const std::vector<WindowAxis>& axes) {
  Dim taps = 1;
  for (const WindowAxis& axis : axes) taps = taps * axis.kernel;
  return taps;
}

/// The places of the result, after the sizes in `leading`.
Shape with_places(Shape leading, const std::vector<WindowAxis>& axes) {
  for (const WindowAxis& axis : axes) leading.push_back(axis.output);
  return leading;
}

Dim channels_among(const Dim& columns, const Dim& taps) {
  if (!taps.is_constant()) fail("its windows are too large");
  if (columns.is_constant() && columns.value() % taps.value() != 0)
    fail("{} columns do not hold windows of {} elements", columns.value(), taps.value());
  return Dim::floor_divide(columns, taps.value());
}

void overlap_add(const OpView& op, std::span<Facts> out) {
  out[0].dtype = op[0].dtype;
  const std::vector<WindowAxis> axes = window_axes(op);
  if (axes.empty()) return;
  out[0].shape = with_places({op[0].dim(0)}, axes);
  out[0].shape->push_back(channels_among(op[0].dim(-1), taps_of(axes)));
}

void columns_to_image(const OpView& op, std::span<Facts> out) {
  out[0].dtype = op[0].dtype;
  require_shape(op, 0, "data", Shape(3, Dim::unknown()));
  const auto image = op.dims("", 1);
  if (!image) return;
  const Shape data = op[0].shape.value_or(Shape(3, Dim::unknown()));
  const std::vector<WindowAxis> axes = block_axes(op);
  out[0].shape = {data[0], axes.empty() ? Dim::unknown() : channels_among(data[1], taps_of(axes))};
  out[0].shape->insert(out[0].shape->end(), image->begin(), image->end());
  if (axes.empty()) return;
  Dim blocks = 1;
  for (const WindowAxis& axis : axes) blocks = blocks * axis.input;
  if (blocks.differs_from(data[2]) || (blocks.is_unknown() && constants_of(*image)))
    fail("an image of {} does not have {} blocks", to_string(*image), data[2].to_string());
}

void deformed_windows(const OpView& op, std::span<Facts> out) {
  out[0].dtype = op[0].dtype;
  const std::vector<WindowAxis> axes = window_axes(op);
  if (axes.empty()) return;
  const int64_t groups = op.node.attributes.integer("offset_group", 1);
  const Dim& channels = op[0].dim(-1);
  if (groups < 1 || (channels.is_constant() && channels.value() % groups != 0))
    fail("{} channels cannot have {} groups of offsets", channels.to_string(), groups);
  const Dim taps = taps_of(axes);
  require_shape(op, 1, "offsets", with_places({op[0].dim(0), taps * groups * std::ssize(axes)}, axes));
  require_shape(op, 2, "mask", with_places({op[0].dim(0), taps * groups}, axes));
  out[0].shape = with_places({op[0].dim(0)}, axes);
  out[0].shape->push_back(channels * taps);
}

void roi_align(const OpView& op, std::span<Facts> out) {
  const Dim any = Dim::unknown();
  require_shape(op, 0, "data", Shape(4, any));
  require_shape(op, 1, "boxes", {any, 4});
  const Dim boxes = op[1].shape ? op[1].dim(0) : any;
  require_shape(op, 2, "batch indices", {boxes});
  const int channel_axis = op.node.is(kChannelsLastRoiAlign) ? 3 : 1;
  Shape shape{boxes, op.node.attributes.integer("output_height", 1),
              op.node.attributes.integer("output_width", 1)};
  shape.insert(shape.begin() + channel_axis, op[0].shape ? op[0].dim(channel_axis) : any);
  out[0] = {{op[0].dtype, shape}};
}

}  // namespace

std::vector<WindowAxis> block_axes(const OpView& col2im) {
  const auto image = col2im.dims("", 1);
  const auto block = col2im[2].integers();
  if (!image || !block) return {};
  const size_t count = image->size();
  const auto checked = [](const Ints& sizes, size_t length, int64_t least, const char* name) {
    const auto is_valid = [&](int64_t size) { return size >= least && size <= INT32_MAX; };
    if (sizes.empty() || sizes.size() != length || !std::ranges::all_of(sizes, is_valid))
      fail("{} [{}] is not valid here", name, join(sizes));
    return sizes;
  };
  const auto listed = [&](const char* name, size_t length, int64_t least) {
    return checked(col2im.node.attributes.integers(name, Ints(length, least)), length, least, name);
  };
  const Ints kernel = checked(*block, count, 1, "block_shape");
  const Ints strides = listed("strides", count, 1);
  const Ints dilations = listed("dilations", count, 1);
  const Ints pads = listed("pads", 2 * count, 0);
  std::vector<WindowAxis> axes;
  for (size_t i = 0; i < count; ++i) {
    WindowAxis& axis =
        axes.emplace_back(kernel[i], strides[i], dilations[i], 0, (*image)[i], pads[i], pads[count + i]);
    const Dim room = axis.output + axis.pad_before + axis.pad_after - axis.span();
    if (Dim(-1).at_least(room))
      fail("a block of {} does not fit a size of {}", axis.span(), axis.output.to_string());
    axis.input = Dim::floor_divide(room, axis.stride) + 1;
  }
  return axes;
}

std::vector<OpInfo> sampling_ops() {
  return {{kOverlapAdd, overlap_add},
          {"Col2Im", columns_to_image, Trait::None, slots(1, 2)},
          {kDeformedWindows, deformed_windows},
          {"RoiAlign", roi_align},
          {kChannelsLastRoiAlign, roi_align}};
}

}  // namespace skewline
