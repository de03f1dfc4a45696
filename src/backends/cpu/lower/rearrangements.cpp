#include "backends/cpu/kernels/element_types.h"
#include "backends/cpu/kernels/kernel.h"
#include "backends/cpu/lower/definitions.h"
#include "ops/axes.h"

// Operators that only move, pick or mask elements, or repeat a simpler one.
namespace skewline::cpu {
namespace {

bool has_pixel_blocks(const Node& node) {
  const int64_t block = node.attributes.integer("blocksize", 0);
  const std::string mode = node.attributes.string("mode", "DCR");
  return node.input(0)->rank() == 4 && is_byte_sized(node.input(0)->dtype) && block > 0 &&
         block <= INT32_MAX && (mode == "DCR" || mode == "CRD");
}

Replacement shuffle_pixels(Node& node, Builder& b) {
  Value* x = node.input(0);
  Value* block = b.integers({node.attributes.integer("blocksize", 0)});
  const auto fewer = [&](Value* size) { return b.op("Div", {size, block}); };
  const auto more = [&](Value* size) { return b.op("Mul", {size, block}); };
  Value* batch = size_of(x, 0, b);
  Value* depth = size_of(x, 1, b);
  Value* height = size_of(x, 2, b);
  Value* width = size_of(x, 3, b);
  const bool is_depth_first = node.attributes.string("mode", "DCR") == "DCR";
  if (node.is("SpaceToDepth")) {
    Value* apart = reshaped(x, {batch, depth, fewer(height), block, fewer(width), block}, b);
    return reshaped(b.transpose(apart, is_depth_first ? Ints{0, 3, 5, 1, 2, 4} : Ints{0, 1, 3, 5, 2, 4}),
                    {batch, more(more(depth)), fewer(height), fewer(width)}, b);
  }
  Value* channels = fewer(fewer(depth));
  Value* turned =
      is_depth_first
          ? b.transpose(reshaped(x, {batch, block, block, channels, height, width}, b), {0, 3, 4, 1, 5, 2})
          : b.transpose(reshaped(x, {batch, channels, block, block, height, width}, b), {0, 1, 4, 2, 5, 3});
  return reshaped(turned, {batch, channels, more(height), more(width)}, b);
}

bool has_axis_of_floats(const Node& node) { return has_wide_float_data(node) && node.input(0)->rank() > 0; }

Replacement spell_out_hardmax(Node& node, Builder& b) {
  Value* x = node.input(0);
  const auto [first, end] = softmax_axes(OpView(node));
  Value* length = size_of(x, first, end, b);
  // An empty line has no extreme, so none is sought.
  Value* count = b.op("Mul", {size_of(x, 0, first, b), b.op("Min", {length, b.integers({1})})});
  Value* lines = reshaped(x, {count, length, size_of(x, end, x->rank(), b)}, b);
  Value* is_best = b.op(
      "Equal", {b.unsqueeze(count_up_to(length, b), {1}), b.op("ArgMax", {lines}, {{"axis", int64_t{1}}})});
  return reshaped(cast(is_best, x->dtype, b), {b.op("Shape", {x})}, b);
}

bool is_plain_eye(const Node& node) {
  const DType dtype = node.output()->dtype;
  return node.input(0)->rank() == 2 && (is_float(dtype) || is_integer(dtype) || dtype == DType::Bool);
}

Replacement spell_out_eye(Node& node, Builder& b) {
  Value* rows = b.unsqueeze(count_up_to(size_of(node.input(0), 0, b), b), {1});
  Value* distances = b.op("Sub", {count_up_to(size_of(node.input(0), 1, b), b), rows});
  return cast(b.op("Equal", {distances, b.integers({node.attributes.integer("k", 0)})}), node.output()->dtype,
              b);
}

/// ONNX's own body fails on a batch of one, and divides by zero to align the corners of a single pixel.
Replacement spell_out_affine_grid(Node& node, Builder& b) {
  Value* theta = node.input(0);
  Value* one = b.integers({1});
  Value* image = b.slice(node.input(1), {2}, {INT64_MAX}, {0});
  // A point lists the last axis first.
  Value* lengths = b.slice(image, {-1}, {INT64_MIN}, {0}, {-1});
  Value* strides = b.op("CumProd", {lengths, b.scalar(DType::Int64, 0)}, {{"exclusive", int64_t{1}}});
  Value* pixels = b.unsqueeze(count_up_to(b.reduce("ReduceProd", image, {0}, true), b), {1});
  Value* places = b.op("Mod", {b.op("Div", {pixels, strides}), lengths});
  Value* lasts = b.op("Sub", {lengths, one});
  Value* spans = node.attributes.integer("align_corners", 0) != 0 ? b.op("Max", {lasts, one}) : lengths;
  Value* centred = b.op("Sub", {b.op("Add", {places, places}), lasts});
  Value* points = b.op("Div", {cast(centred, theta->dtype, b), cast(spans, theta->dtype, b)});
  Value* homogeneous = b.op("Pad", {points, b.integers({0, 0, 0, 1}), b.scalar(theta->dtype, 1)});
  return reshaped(b.op("MatMul", {homogeneous, b.transpose(theta, {0, 2, 1})}),
                  {b.slice(node.input(1), {0}, {1}, {0}), image, b.op("Shape", {image})}, b);
}

bool has_time_and_batch(const Node& node) {
  const int64_t time = node.attributes.integer("time_axis", 0);
  return node.input(0)->rank() >= 2 && is_byte_sized(node.input(0)->dtype) && (time == 0 || time == 1) &&
         node.attributes.integer("batch_axis", 1) == 1 - time;
}

/// Each step of each sequence is a row, and the rows are gathered.
Replacement reverse_by_gathering(Node& node, Builder& b) {
  Value* x = node.input(0);
  const int64_t time = node.attributes.integer("time_axis", 0);
  Value* length = size_of(x, time, b);
  Value* steps = b.unsqueeze(count_up_to(length, b), {1 - time});
  Value* ends = b.unsqueeze(reshaped(node.input(1), {size_of(x, 1 - time, b)}, b), {time});
  // Looking a length up fails the request if it is out of range.
  Value* valid = count_up_to(b.op("Add", {length, b.integers({1})}), b);
  Value* is_negative = b.op("Less", {ends, b.integers({0})});
  ends = b.op("Gather",
              {valid, b.op("Where", {is_negative, b.op("Sub", {ends, b.op("Shape", {valid})}), ends})});
  Value* mirrored = b.op("Sub", {b.op("Sub", {ends, b.integers({1})}), steps});
  Value* sources = b.op("Where", {b.op("Less", {steps, ends}), mirrored, steps});
  Value* count = size_of(x, 0, 2, b);
  Value* places = reshaped(count_up_to(count, b), {size_of(x, 0, b), size_of(x, 1, b)}, b);
  Value* rows = b.op("Gather", {reshaped(x, {count, size_of(x, 2, x->rank(), b)}, b),
                                b.op("GatherElements", {places, sources}, {{"axis", time}})});
  return reshaped(rows, {b.op("Shape", {x})}, b);
}

bool scatters_plain_elements(const Node& node) {
  return is_byte_sized(node.input(0)->dtype) && bit_width(node.input(0)->dtype) <= 64;
}

Replacement rename_scatter(Node& node, Builder& b) {
  return b.op("ScatterElements", node.inputs(), node.attributes);
}

bool has_many_numbers(const Node& node) {
  return has_numeric_data(node) && has_one_type(node) && node.operands().size() == node.inputs().size() &&
         !is_runnable(node);
}

Replacement combine_in_pairs(Node& node, Builder& b) {
  const std::string type = node.is("Sum") || node.is("Mean") ? "Add" : node.type;
  Value* total = node.input(0);
  for (Value* operand : std::span(node.inputs()).subspan(1)) total = b.op(type, {total, operand});
  if (!node.is("Mean")) return total;
  return b.op("Div", {total, b.scalar(total->dtype, static_cast<double>(node.inputs().size()))});
}

Replacement spell_out_dropout(Node& node, Builder& b) {
  Value* x = node.input(0);
  if (is_deterministic(node)) {
    const DType mask =
        node.output_count() > 1 && node.output(1)->is_tensor() ? node.output(1)->dtype : DType::Bool;
    return std::vector{x, b.op("Expand", {cast(b.scalar(DType::Bool, 1), mask, b), b.op("Shape", {x})})};
  }
  const auto number = [&](double value) { return b.scalar(x->dtype, value); };
  Value* asked = node.input(1) ? cast(b.reshape(node.input(1), {}), x->dtype, b) : number(0.5);
  Value* ratio = b.op("Where", {b.reshape(node.input(2), {}), asked, number(0)});
  Attributes seeded;
  if (const auto* seed = node.attributes.find<int64_t>("seed")) seeded.set("seed", static_cast<float>(*seed));
  Value* is_kept = b.op("GreaterOrEqual", {b.op("RandomUniformLike", {x}, seeded), ratio});
  Value* scaled = b.op("Div", {x, b.op("Sub", {number(1), ratio})});
  return std::vector{b.op("Mul", {scaled, cast(is_kept, x->dtype, b)}), is_kept};
}

}  // namespace

std::vector<Lowering> rearrangement_lowerings() {
  return {
      {"shuffle-pixels", {"DepthToSpace", "SpaceToDepth"}, has_pixel_blocks, shuffle_pixels},
      {"spell-out-hardmax", {"Hardmax"}, has_axis_of_floats, spell_out_hardmax},
      {"spell-out-eye", {"EyeLike"}, is_plain_eye, spell_out_eye},
      {"spell-out-affine-grid", {"AffineGrid"}, has_wide_float_data, spell_out_affine_grid},
      {"reverse-by-gathering", {"ReverseSequence"}, has_time_and_batch, reverse_by_gathering},
      {"rename-scatter", {"Scatter"}, scatters_plain_elements, rename_scatter},
      {"combine-in-pairs", {"Sum", "Mean", "Min", "Max"}, has_many_numbers, combine_in_pairs},
      {"spell-out-dropout", {"Dropout"}, has_wide_float_data, spell_out_dropout},
  };
}

}  // namespace skewline::cpu
