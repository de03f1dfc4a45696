// Revisions that say the same in another way: attributes that became inputs, and axes from the end.
#include <cfloat>

#include "base/fail.h"
#include "ir/elements.h"
#include "ops/axes.h"
#include "rewrite/opsets/revision.h"

namespace skewline {
namespace {

using Types = std::vector<std::string_view>;

Value* number_like(const Value* model, float number, Builder& b) {
  if (!model || !model->is_tensor()) fail("the type of its data is not known");
  if (model->dtype != DType::Float16 && model->dtype != DType::BFloat16)
    return b.scalar(model->dtype, number);
  return b.op("Cast", {b.scalar(DType::Float32, number)}, {{"to", static_cast<int64_t>(model->dtype)}});
}

Revision list_as_input(int opset, Types types, const char* name, size_t slot) {
  const auto up = [=](Draft& node) {
    if (const Ints list = node.attributes.integers(name); !list.empty())
      node.set_input(slot, node.builder.integers(list));
    node.attributes.erase(name);
  };
  const auto down = [=](Draft& node) {
    if (!node.input(slot)) return;
    const Ints list = node.take_integers(slot, name);
    if (list.empty() && !node.type.starts_with("Reduce")) fail("its list of {} is empty", name);
    if (list.empty()) return;
    node.attributes.set(name, list);
    node.attributes.erase("noop_with_empty_axes");
  };
  return {opset, std::move(types), up, down};
}

/// `absent` is the default of the attribute, which the input need not share.
Revision number_as_input(int opset, std::string_view type, const char* name, size_t slot, float absent) {
  const auto up = [=](Draft& node) {
    const Value* data = node.input(0);
    const bool is_ratio = node.type == "Dropout";
    if (node.attributes.find(name) || (data && data->dtype == DType::Float64)) {
      const float number = node.attributes.real(name, absent);
      node.set_input(slot, is_ratio ? node.builder.scalar(DType::Float32, number)
                                    : number_like(data, number, node.builder));
    }
    node.attributes.erase(name);
  };
  const auto down = [=](Draft& node) {
    if (node.input(slot))
      node.attributes.set(name, node.take_float(slot, name));
    else if (node.type == "Clip" && node.input(0)->dtype == DType::Float64)
      fail("an omitted bound would become that of float32");
  };
  return {opset, {type}, up, down};
}

void k_as_input(Draft& node) {
  node.set_input(1, node.builder.integers({node.attributes.integer("k", 0)}));
  node.attributes.erase("k");
}

void k_as_attribute(Draft& node) {
  const Ints k = node.take_integers(1, "k");
  if (k.size() != 1) fail("its k is not one number");
  node.attributes.set("k", k[0]);
}

void drop_unit_steps(Draft& node) {
  if (node.input(4) && std::ranges::any_of(node.take_integers(4, "steps"), [](int64_t s) { return s != 1; }))
    fail("it takes steps other than 1");
}

void drop_unit_dilations(Draft& node) {
  if (std::ranges::all_of(node.attributes.integers("dilations"), [](int64_t step) { return step == 1; }))
    node.attributes.erase("dilations");
}

void scales_as_input(Draft& node) {
  const auto* scales = node.attributes.find<std::vector<float>>("scales");
  if (!scales) fail("it has no scales");
  node.set_input(1, node.builder.constant(Tensor::of<float>({std::ssize(*scales)}, *scales)));
  node.attributes.erase("scales");
}

void scales_as_attribute(Draft& node) {
  if (!node.input(1) || !node.input(1)->is_constant()) fail("its scales would have to be constant");
  const std::span<const float> scales = node.input(1)->tensor.data<float>();
  node.attributes.set("scales", std::vector(scales.begin(), scales.end()));
  node.set_input(1, nullptr);
}

void count_axes_from_front(Draft& node) {
  const auto from_front = [&](int64_t axis) {
    if (axis >= 0) return axis;
    // These count the axes of their result.
    const size_t added =
        node.type == "Unsqueeze" ? node.attributes.integers("axes").size() : node.type == "OneHot";
    return resolve_axis(axis, node.rank() + static_cast<int64_t>(added));
  };
  // The default of -1 has always been allowed.
  const bool may_be_last = node.type == "TopK" || node.type == "OneHot";
  if (const auto* axis = node.attributes.find<int64_t>("axis"); axis && !(may_be_last && *axis == -1))
    node.attributes.set("axis", from_front(*axis));
  const bool is_input = node.type == "Slice" && node.input(3);
  Ints axes = is_input ? node.take_integers(3, "axes") : node.attributes.integers("axes");
  std::ranges::transform(axes, axes.begin(), from_front);
  if (is_input)
    node.set_input(3, node.builder.constant(integer_tensor(node.input(1)->dtype, {std::ssize(axes)}, axes)));
  else if (!axes.empty())
    node.attributes.set("axes", axes);
}

void require_scan_axes_from_front(Draft& node) {
  for (const char* name : {"scan_input_axes", "scan_output_axes"}) {
    if (std::ranges::any_of(node.attributes.integers(name), [](int64_t axis) { return axis < 0; }))
      fail("it counts its {} from the end", name);
  }
}

void give_gemm_a_bias(Draft& node) {
  if (node.input(2)) return;
  node.set_input(2, number_like(node.input(0), 0, node.builder));
  node.attributes.erase("beta");
}

void count_split_outputs(Draft& node) {
  if (!node.input(1)) node.attributes.set("num_outputs", static_cast<int64_t>(node.output_count));
}

/// Without `num_outputs`, the last part cannot be the shorter one.
void list_split_sizes(Draft& node) {
  if (!node.attributes.find("num_outputs")) return;
  node.attributes.erase("num_outputs");
  const int64_t axis = resolve_axis(node.attributes.integer("axis", 0), node.rank());
  if (Dim::divide_exactly(node.input(0)->dim(axis), static_cast<int64_t>(node.output_count))) return;
  Ints sizes;
  for (const Value* part : node.source.outputs()) {
    if (!part->shape || !part->dim(axis).is_constant()) fail("its parts may differ in size");
    sizes.push_back(part->dim(axis).value());
  }
  node.set_input(1, node.builder.integers(sizes));
}

void slice_whole_shape(Draft& node) {
  const int64_t start = node.attributes.integer("start", 0);
  const int64_t end = node.attributes.integer("end", INT64_MAX);
  node.attributes.erase("start");
  node.attributes.erase("end");
  if (start != 0 || end != INT64_MAX)
    node.finish = [=, &b = node.builder](Value* sizes) { return b.slice(sizes, {start}, {end}, {0}); };
}

void pad_every_axis(Draft& node) {
  if (!node.input(3)) return;
  const auto amounts = pad_amounts(OpView(node.source));
  const auto pads = amounts ? constants_of(*amounts) : std::nullopt;
  if (!pads) fail("its pads and axes would have to be constant");
  node.set_input(1, node.builder.integers(*pads));
  node.set_input(3, nullptr);
}

// The default is 1 for the attribute, and -2 for the input.
void dft_axis_as_input(Draft& node) {
  node.set_input(2,
                 node.builder.scalar(DType::Int64, static_cast<double>(node.attributes.integer("axis", 1))));
  node.attributes.erase("axis");
}

void dft_axis_as_attribute(Draft& node) {
  const Ints axis = node.input(2) ? node.take_integers(2, "axis") : Ints{-2};
  if (axis.size() != 1) fail("its axis is not one number");
  node.attributes.set("axis", resolve_axis(axis[0], node.rank()));
}

Revision::Adapt renamed(const char* type) {
  return [=](Draft& node) { node.type = type; };
}

}  // namespace

std::vector<Revision> operand_revisions() {
  const Types reductions{"ReduceL1",   "ReduceL2",  "ReduceLogSum", "ReduceLogSumExp", "ReduceMax",
                         "ReduceMean", "ReduceMin", "ReduceProd",   "ReduceSumSquare"};
  return {
      {9, {"Upsample"}, scales_as_input, scales_as_attribute},
      {10, {"Slice"}, {}, drop_unit_steps},
      list_as_input(10, {"Slice"}, "starts", 1),
      list_as_input(10, {"Slice"}, "ends", 2),
      list_as_input(10, {"Slice"}, "axes", 3),
      {10, {"TopK"}, k_as_input, k_as_attribute},
      {10, {"MaxPool"}, {}, drop_unit_dilations},
      number_as_input(11, "Clip", "min", 1, -FLT_MAX),
      number_as_input(11, "Clip", "max", 2, FLT_MAX),
      list_as_input(11, {"Pad"}, "pads", 1),
      number_as_input(11, "Pad", "value", 2, 0),
      {11, {"Gemm"}, {}, give_gemm_a_bias},
      {11, {"Scatter"}, renamed("ScatterElements")},
      {11, reductions, {}, count_axes_from_front},
      {11,
       {"ArgMax", "ArgMin", "Compress", "Concat", "Flatten", "Gather", "Hardmax", "LogSoftmax", "OneHot",
        "ReduceSum", "Slice", "Softmax", "Split", "Squeeze", "TopK", "Unsqueeze"},
       {},
       count_axes_from_front},
      {11, {"Scan"}, {}, require_scan_axes_from_front},
      number_as_input(12, "Dropout", "ratio", 1, 0.5F),
      list_as_input(13, {"ReduceSum", "Squeeze", "Unsqueeze"}, "axes", 1),
      list_as_input(13, {"Split"}, "split", 1),
      {15, {"Shape"}, {}, slice_whole_shape},
      list_as_input(18, reductions, "axes", 1),
      {18, {"Split"}, count_split_outputs, list_split_sizes},
      {18, {"Pad"}, {}, pad_every_axis},
      {18, {"LpPool"}, {}, drop_unit_dilations},
      {19, {"AveragePool"}, {}, drop_unit_dilations},
      {20, {"DFT"}, dft_axis_as_input, dft_axis_as_attribute},
  };
}

}  // namespace skewline
