// Revisions after which the same node would compute something else, or could compute more.
#include "base/fail.h"
#include "ir/elements.h"
#include "ops/axes.h"
#include "rewrite/opsets/revision.h"

namespace skewline {
namespace {

constexpr const char* kCoordinates = "coordinate_transformation_mode";

Revision::Adapt refuse(const char* reason) {
  return [=](Draft&) { fail("{}", reason); };
}

/// For choices that the other opset lacks.
Revision::Adapt refuse_value(const char* attribute, const std::vector<std::string>& values) {
  return [=](Draft& node) {
    if (const std::string value = node.attributes.string(attribute, "");
        std::ranges::count(values, value) > 0)
      fail("that opset has no {} '{}'", attribute, value);
  };
}

void require_equal_shapes(Draft& node) {
  const auto is_alike = [&](const Value* operand) {
    return operand == node.input(0) || operand->has_shape_of(*node.input(0));
  };
  if (!std::ranges::all_of(node.inputs, is_alike)) fail("it may broadcast its operands");
}

/// Whether no axis after `axis` has more than one element.
bool is_last_in_effect(const Draft& node, int64_t axis) {
  if (axis == -1) return true;
  const int64_t first = resolve_axis(axis, node.rank());
  return std::ranges::all_of(std::span(*node.input(0)->shape).subspan(first + 1),
                             [](const Dim& size) { return size == 1; });
}

// Before opset 13, Softmax and its kin take all axes from `axis` on as one.
void flatten_trailing_axes(Draft& node) {
  const int64_t axis = node.attributes.integer("axis", 1);
  Value* data = node.input(0);
  node.attributes.set("axis", axis);
  if (axis == -1 || (data->shape && is_last_in_effect(node, axis))) return;
  node.set_input(0, node.builder.op("Flatten", {data}, {{"axis", axis}}));
  node.attributes.set("axis", int64_t{-1});
  node.finish = [data, &b = node.builder](Value* rows) {
    return b.op("Reshape", {rows, b.op("Shape", {data})},
                b.opset() >= 14 ? Attributes{{"allowzero", int64_t{1}}} : Attributes());
  };
}

void move_axis_last(Draft& node) {
  const int64_t axis = node.attributes.integer("axis", -1);
  node.attributes.set("axis", axis);
  if (is_last_in_effect(node, axis)) return;
  Ints order = axes_between(0, node.rank());
  std::swap(order[resolve_axis(axis, node.rank())], order.back());
  node.attributes.set("axis", node.rank() - 1);
  node.set_input(0, node.builder.transpose(node.input(0), order));
  node.finish = [order, &b = node.builder](Value* turned) { return b.transpose(turned, order); };
}

bool is_absent_or_empty(const Value* list) { return !list || list->shape == Shape{0}; }

Value* no_floats(Builder& b) { return b.constant(Tensor::of<float>({0}, {})); }

/// Opset 10 takes the nearest element before a position on an axis that grows, and the one after it on an
/// axis that shrinks.
std::string old_rounding(const Value& scales) {
  const auto numbers = scales.is_constant() ? numbers_of(scales.tensor) : std::nullopt;
  if (numbers && std::ranges::all_of(*numbers, [](double scale) { return scale >= 1; })) return "floor";
  if (numbers && std::ranges::all_of(*numbers, [](double scale) { return scale <= 1; })) return "ceil";
  fail("its rounding depends on whether an axis grows, and its scales are mixed or not constant");
}

void state_resize_coordinates(Draft& node) {
  Value* scales = node.input(1);
  node.attributes.set(kCoordinates, std::string("asymmetric"));
  if (node.attributes.string("mode", "nearest") == "nearest")
    node.attributes.set("nearest_mode", node.source.type == "Upsample" ? "floor" : old_rounding(*scales));
  node.set_input(1, no_floats(node.builder));
  node.set_input(2, scales);
}

void require_old_resize(Draft& node) {
  const std::string mode = node.attributes.string("mode", "nearest");
  Value* scales = node.input(2);
  if (node.attributes.string(kCoordinates, "") != "asymmetric" || mode == "cubic" ||
      !is_absent_or_empty(node.input(3)))
    fail("that opset resizes only by scales, with asymmetric coordinates, and not cubically");
  if (mode == "nearest" && node.attributes.string("nearest_mode", "") != old_rounding(*scales))
    fail("that opset rounds to the nearest element in another way");
  for (const char* unread : {kCoordinates, "nearest_mode", "cubic_coeff_a", "extrapolation_value"})
    node.attributes.erase(unread);
  node.inputs = {node.input(0), scales};
}

void resize_as_upsample(Draft& node) {
  if (old_rounding(*node.input(1)) != "floor") fail("that opset cannot shrink an axis");
  node.type = "Upsample";
}

void omit_empty_lists(Draft& node) {
  for (const size_t slot : {1, 2}) {
    if (is_absent_or_empty(node.input(slot))) node.set_input(slot, nullptr);
  }
}

void give_empty_lists(Draft& node) {
  for (const size_t slot : {1, 2}) {
    if (!node.input(slot)) node.set_input(slot, no_floats(node.builder));
  }
}

void require_unread_mask(Draft& node) {
  if (node.source.uses_extra_outputs()) fail("its mask is read, which the two opsets do not define alike");
  node.output_count = 1;
}

void require_idle_dropout(Draft& node) {
  if (node.input(2) && node.take_integers(2, "training_mode") != Ints{0}) fail("it is in training mode");
  node.attributes.erase("seed");
}

void require_stated_pads(Draft& node) {
  if (node.attributes.find("output_shape") || node.attributes.string("auto_pad", "").starts_with("SAME"))
    fail("the two opsets give the odd element of its padding to different ends");
}

void require_indices_from_front(Draft& node) {
  const auto indices = node.input(0)->integers();
  if (!indices || std::ranges::any_of(*indices, [](int64_t index) { return index < 0; }))
    fail("only one of the opsets counts a negative index from the end");
}

void require_one_scale(Draft& node) {
  if (!node.input(1)->shape || product(*node.input(1)->shape) != 1) fail("it has a scale for each channel");
  node.attributes.erase("axis");
}

// Before opset 14, it is the extra outputs that ask for the statistics of the batch.
void state_training_mode(Draft& node) {
  constexpr size_t kTrainingOutputs = 3;
  if (node.output_count == 1) return;
  for (size_t index = kTrainingOutputs; index < node.output_count; ++index) {
    if (node.source.output(index)->is_used()) fail("that opset does not give the statistics of the batch");
  }
  if (node.output_count < kTrainingOutputs) fail("it gives a running mean without a running variance");
  node.output_count = kTrainingOutputs;
  node.attributes.set("training_mode", int64_t{1});
}

void require_no_literal_zero(Draft& node) {
  if (node.attributes.integer("allowzero", 0) == 0) return;
  const Value& data = *node.input(0);
  const auto& target = node.input(1)->elements;
  for (int axis = 0; !target || axis < std::ssize(*target); ++axis) {
    const bool is_kept = target && axis < data.rank() && (*target)[axis] == data.dim(axis);
    if (!target || !(is_kept || (*target)[axis].differs_from(0)))
      fail("its target may hold a 0, which would copy a size in that opset");
  }
  node.attributes.erase("allowzero");
}

void state_roi_coordinates(Draft& node) {
  node.attributes.set(kCoordinates, std::string("output_half_pixel"));
}

void require_old_roi_coordinates(Draft& node) {
  if (node.attributes.string(kCoordinates, "") != "output_half_pixel")
    fail("that opset does not shift its regions by half a pixel");
  node.attributes.erase(kCoordinates);
}

void drop_bi_from_mode(Draft& node) {
  if (const std::string mode = node.attributes.string("mode", ""); mode.starts_with("bi"))
    node.attributes.set("mode", mode.substr(2));
}

void add_bi_to_mode(Draft& node) {
  if (node.rank() != 4) fail("that opset samples only images");
  if (const std::string mode = node.attributes.string("mode", "linear"); mode != "nearest")
    node.attributes.set("mode", "bi" + mode);
}

void repeat_for_each_channel(Draft& node) {
  const int64_t groups = node.attributes.integer("num_groups", 0);
  if (node.rank() < 2 || !node.input(0)->dim(1).is_constant() || groups < 1 || node.inputs.size() != 3)
    fail("its channels and groups are not known");
  Builder& b = node.builder;
  const Ints table{groups, node.input(0)->dim(1).value() / groups};
  for (const size_t slot : {1, 2})
    node.set_input(
        slot, b.reshape(b.op("Expand", {b.reshape(node.input(slot), {groups, 1}), b.integers(table)}), {-1}));
}

/// From opset 22 on, a window that would start in the padding at the end is left out.
void require_windows_on_data(Draft& node) {
  if (node.attributes.integer("ceil_mode", 0) == 0) return;
  const Ints kernel = node.attributes.integers("kernel_shape");
  const auto at = [&](const char* name, size_t index, int64_t absent) {
    const Ints list = node.attributes.integers(name);
    return index < list.size() ? list[index] : absent;
  };
  for (size_t axis = 0; axis < kernel.size(); ++axis) {
    const Dim span = Dim(kernel[axis] - 1) * at("dilations", axis, 1) + 1;
    const Dim stride = at("strides", axis, 1);
    const Dim after = at("pads", kernel.size() + axis, 0);
    if (span.at_least(after + stride)) continue;
    const Dim before_end = node.input(0)->rank() == std::ssize(kernel) + 2
                               ? node.input(0)->dim(static_cast<int64_t>(axis) + 2) + at("pads", axis, 0)
                               : Dim::unknown();
    const Dim last_start =
        stride.at_least(1)
            ? Dim::floor_divide(before_end + after - span + stride - 1, stride.value()) * stride
            : Dim::unknown();
    if (!before_end.at_least(last_start + 1))
      fail("only one of the opsets has a window that starts in the padding");
  }
}

void require_same_saturation(Draft& node) {
  const DType to = node.source.output()->dtype;
  if ((to == DType::Float8E4M3FNUZ || to == DType::Float8E5M2FNUZ) &&
      node.attributes.integer("saturate", 1) != 0)
    fail("the two opsets saturate infinity differently in that type");
}

/// From opset 24 on, a mask that is shorter than the keys is padded, and no longer broadcast.
void require_whole_mask(Draft& node) {
  const Value* mask = node.input(3);
  if (!mask) return;
  const auto length = [](const Value* keys) {
    return !keys ? 0 : keys->rank() < 2 ? Dim::unknown() : keys->dim(-2);
  };
  const bool is_whole = mask->rank() > 0 && mask->dim(-1) == length(node.input(1)) + length(node.input(4));
  const bool cannot_broadcast = node.version < 24 && mask->rank() > 0 && mask->dim(-1).differs_from(1);
  if (!is_whole && !cannot_broadcast) fail("its mask may be shorter than its keys");
}

}  // namespace

std::vector<Revision> meaning_revisions() {
  const Revision::Adapt scan = refuse("only one of the opsets scans batches");
  return {
      {8, {"Max", "Min", "Sum", "Mean"}, {}, require_equal_shapes},
      {9, {"Scan"}, scan, scan},
      {10, {"Dropout"}, require_unread_mask, require_unread_mask},
      {10, {"Upsample"}, [](Draft& node) { node.type = "Resize"; }},
      {10, {"Resize"}, {}, resize_as_upsample},
      {11, {"Resize"}, state_resize_coordinates, require_old_resize},
      {11, {"ConvTranspose"}, require_stated_pads, require_stated_pads},
      {11, {"OneHot"}, require_indices_from_front, require_indices_from_front},
      {12, {"Dropout"}, require_unread_mask, require_unread_mask},
      {12, {"Dropout"}, {}, require_idle_dropout},
      {13, {"Softmax", "LogSoftmax", "Hardmax"}, flatten_trailing_axes, move_axis_last},
      {13, {"Resize"}, refuse_value(kCoordinates, {"tf_half_pixel_for_nn"})},
      {13, {"Resize"}, omit_empty_lists, give_empty_lists},
      {13, {"QuantizeLinear", "DequantizeLinear"}, {}, require_one_scale},
      {14, {"BatchNormalization"}, state_training_mode},
      {14, {"Reshape"}, {}, require_no_literal_zero},
      {16, {"RoiAlign"}, state_roi_coordinates, require_old_roi_coordinates},
      {18, {"ScatterElements", "ScatterND"}, {}, refuse_value("reduction", {"max", "min"})},
      {19, {"Pad"}, {}, refuse_value("mode", {"wrap"})},
      {19, {"Resize"}, {}, refuse_value(kCoordinates, {"half_pixel_symmetric"})},
      {20, {"GridSample"}, drop_bi_from_mode, add_bi_to_mode},
      {21,
       {"GroupNormalization"},
       repeat_for_each_channel,
       refuse("that opset has one scale for a whole group")},
      {22, {"MaxPool", "AveragePool"}, require_windows_on_data, require_windows_on_data},
      {24, {"Cast", "CastLike"}, require_same_saturation, require_same_saturation},
      {24, {"Attention"}, require_whole_mask, require_whole_mask},
  };
}

}  // namespace skewline
